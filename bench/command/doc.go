// Package command compares the weir command with goaccess and nginx, and prints
// the medians as Markdown:
//
//	go test -C bench/command -bench . -benchtime 1x -timeout 20m
package command
