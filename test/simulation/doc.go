// Package simulation tests the default SMS and login guards with a day of
// synthetic traffic: ordinary users and at most one attack. Requests go through
// the real engine and HTTP handlers, on a fake clock. The seed determines the result.
//
// The traffic model in users_test.go and attacks_test.go is the baseline for
// evaluating the defaults, so do not adjust it when they change.
package simulation
