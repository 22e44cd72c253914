package testenv

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"
)

// A Process is a child process of a test.
type Process struct {
	*os.Process

	t          T
	name       string
	outputPath string
	exited     chan struct{}
	waitErr    error
}

// Start starts cmd, and kills it when the test ends or, on Linux, when the test
// binary exits. If cmd.Stdout or cmd.Stderr is nil, it goes to [Process.Output].
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: filepath.Base(cmd.Path), outputPath: filepath.Join(t.TempDir(), "output"), exited: make(chan struct{})}
	outputFile, err := os.Create(p.outputPath)
	if err != nil {
		t.Fatalf("starting %s: %v", p.name, err)
	}
	defer outputFile.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = outputFile
	}
	if cmd.Stderr == nil {
		cmd.Stderr = outputFile
	}
	killOnParentExit(cmd)

	started := make(chan error)
	go func() {
		defer close(p.exited)
		// Linux sends Pdeathsig when the creating thread exits, so keep that thread alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.waitErr = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		t.Fatalf("starting %s: %v", p.name, err)
	}
	p.Process = cmd.Process
	t.Cleanup(p.Kill)
	return p
}

// Kill kills the process if it is running, and waits for it to exit.
func (p *Process) Kill() {
	_ = p.Process.Kill() // fails only if the process has already exited
	<-p.exited
}

// Wait waits for the process to exit, and returns the result of [exec.Cmd.Wait].
func (p *Process) Wait() error {
	<-p.exited
	return p.waitErr
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	output, err := os.ReadFile(p.outputPath)
	if err != nil {
		return err.Error()
	}
	return string(output)
}

// WaitListening waits until addr accepts TCP connections. If the process exits
// first, the test fails with its output.
func (p *Process) WaitListening(addr string) {
	p.t.Helper()
	WaitUntil(p.t, p.name+" to listen on "+addr, func() error {
		select {
		case <-p.exited:
			p.t.Fatalf("%s exited (%v):\n%s", p.name, p.waitErr, p.Output())
		default:
		}
		conn, err := net.DialTimeout("tcp", addr, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
