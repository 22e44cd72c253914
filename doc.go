// Package weir is anti-abuse middleware for chi and net/http. This package holds
// no code; start with one of these:
//
//   - [github.com/weir/weir/ratelimit], for a limit in one line
//   - [github.com/weir/weir/middleware], for a chain of guards
//   - [github.com/weir/weir/policy], for chains from a YAML file
package weir
