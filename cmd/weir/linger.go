package main

import (
	"io"
	"net"
	"sync/atomic"
	"time"
)

// lingerTimeout is the time that a client has to finish an upload after the response.
const lingerTimeout = 10 * time.Second

// A lingerListener's connections discard the rest of a refused upload before they close.
// Otherwise a client that reads only after sending everything gets a TCP reset, not the response.
type lingerListener struct{ net.Listener }

func (l lingerListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcpConn, ok := conn.(halfCloser); ok {
		return &lingerConn{halfCloser: tcpConn}, err
	}
	return conn, err
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

type lingerConn struct {
	halfCloser
	writeClosed atomic.Bool
}

// CloseWrite is called by net/http after a response to a request whose body is not fully read.
func (c *lingerConn) CloseWrite() error {
	c.writeClosed.Store(true)
	return c.halfCloser.CloseWrite()
}

func (c *lingerConn) Close() error {
	if !c.writeClosed.Swap(false) {
		return c.halfCloser.Close()
	}
	go func() {
		defer c.halfCloser.Close()
		if c.SetReadDeadline(time.Now().Add(lingerTimeout)) == nil {
			_, _ = io.Copy(io.Discard, c)
		}
	}()
	return nil
}
