// Package ratelimit provides rate limits, concurrency limits and overload protection.
//
// [Window] suits most routes, and [Limit] builds one in a single call. [Fixed], [Bucket],
// [Queue] and [Quota] are other rate-limiting algorithms. [Distinct] limits distinct
// values, and [Concurrency] and [Lock] limit requests in flight. All of them are decided
// in their chain's single store call, so they hold across instances.
//
// [Adaptive], [Breaker], [SlowBody] and [Server] protect one instance and its backend,
// regardless of the client. Package retry is for HTTP clients.
package ratelimit
