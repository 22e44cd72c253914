// Package policy builds chains from a YAML file, and reloads them while the program runs.
//
// The file is decoded into the guards' own structs, so fields, defaults and
// validation are the same as in Go, with the names in snake case:
//
//	trusted_proxies: [10.0.0.0/8]
//	chains:
//	  api:
//	    - window: {name: ip, key: ip, limit: 120, per: 1m}
//	    - ban: {name: abuse, key: ip}
//	routes:
//	  - {match: "/api/", chain: api}
//
// [Policy.Mount] applies a chain to the program's own routes, and [Policy.Handler] applies
// the file's routes to a whole server. docs/policy.md and [Schema] describe the format.
package policy
