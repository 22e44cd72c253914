trusted_proxies: [10.0.0.0/8]
chains:
  site:
    - window: {name: ip, key: ip, limit: 120, per: 1m}
    - ban: {name: abuse, key: ip}
  login:
    extends: site
    guards:
      - window: {name: tries, key: ip, limit: 2, per: 1m}
routes:
  - {match: /, chain: site}
  - {match: POST /login, chain: login}
  - {match: GET /healthz, chain: none}
