package main

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/ratelimit"
)

// A serverGroup is the HTTP servers of the process, which start and stop together.
type serverGroup struct {
	logger     *slog.Logger
	protection ratelimit.Server
	servers    []httpServer
	// inFlight is read-locked during each request, because http.Server.Shutdown does not wait for WebSockets.
	inFlight sync.RWMutex
}

type httpServer struct {
	*http.Server
	name     string
	listener net.Listener
}

func (g *serverGroup) addServer(name, addr string, handler http.Handler) error {
	tcpListener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			g.inFlight.RLock()
			defer g.inFlight.RUnlock()
			handler.ServeHTTP(w, r)
		}),
		MaxHeaderBytes: 128 << 10,
		ErrorLog:       slog.NewLogLogger(g.logger.Handler(), slog.LevelWarn),
	}
	listener, err := g.protection.Protect(server, tcpListener)
	if err != nil {
		tcpListener.Close()
		return err
	}
	g.servers = append(g.servers, httpServer{server, name, lingerListener{listener}})
	return nil
}

// serveRequests runs until ctx is done or a listener fails. Requests then have gracePeriod to finish.
func (g *serverGroup) serveRequests(ctx context.Context, gracePeriod time.Duration) (err error) {
	requestCtx, cancelRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelRequests()
	serveErrors := make(chan error, len(g.servers))
	for _, server := range g.servers {
		server.BaseContext = func(net.Listener) context.Context { return requestCtx }
		g.logger.Info("weir: listening", "for", server.name, "addr", server.listener.Addr().String())
		go func() { serveErrors <- server.Serve(server.listener) }()
	}
	select {
	case <-ctx.Done():
	case err = <-serveErrors:
	}

	g.logger.Info("weir: shutting down")
	shutdownCtx, cancelShutdown := context.WithTimeout(requestCtx, gracePeriod)
	defer cancelShutdown()
	for _, server := range g.servers {
		if server.Shutdown(shutdownCtx) != nil {
			g.logger.Warn("weir: canceling the requests that did not finish within --grace", "for", server.name)
		}
	}
	cancelRequests()
	g.closeServers()
	g.inFlight.Lock() // waits until the canceled requests are settled, which releases their locks
	defer g.inFlight.Unlock()
	return err
}

func (g *serverGroup) closeServers() {
	for _, server := range g.servers {
		server.Close()
		server.listener.Close()
	}
}
