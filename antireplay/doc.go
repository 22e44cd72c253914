// Package antireplay admits a request only if it is signed, is recent, and has
// not been received before by any instance.
//
// [Signature] guards an API whose clients have a shared secret. Those clients sign
// with [Transport] or [Credentials.Sign]. [Webhook] guards an endpoint that receives
// events from a provider such as Stripe.
//
// A signature does not encrypt a request, and does not prevent an attacker who
// intercepts one from sending it first. Use TLS as well.
package antireplay
