// Package middleware runs guards in front of HTTP handlers and jobs.
//
// An [Engine] holds what chains share: the store, the secret and the trusted
// proxies. A [Chain] is a list of guards that are decided in one atomic store call,
// so that a refused request is charged nothing. A [Guard] is a value. The built-in
// ones in packages ratelimit, ban, antireplay and captcha use only the exported API.
//
// [Chain.Decide] evaluates a request and returns a [Permit] or a [Refusal]:
//
//  1. Each guard derives its key, runs its local checks and adds store operations.
//  2. One store call reads the bans, checks every limit, charges all limits or
//     none, consumes the nonce, and records a strike if it refuses.
//  3. If only a challenge refuses, its answer is verified and the call is repeated.
//
// The caller runs the handler, which can use package decision, and passes the result
// to [Permit.Settle]. The guards then refund charges, release leases and record strikes.
//
// [Chain.Handler], [Chain.Allow] and [Chain.Wait] are adapters around these two phases.
package middleware
