//go:build !linux

package testenv

import "os/exec"

func killOnParentExit(*exec.Cmd) {}
