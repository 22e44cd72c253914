# yaml-language-server: $schema=../schema.json
trusted_proxies: [10.0.0.0/8, "2001:db8::/32"]
max_body: 2MiB

x-abuse: &abuse
  ban: {name: abuse, key: ip, strikes: 10, max: 7d}
x-minute: &minute {key: ip, per: 1m}

tokens:
  app: {algorithms: [HS256], key: {env: WEIR_TEST_SECRET}, issuer: shop, from: {cookie: session}}

keys:
  client: {first: [user, ip]}
  user: {claim: sub}
  account: {field: email, normalize: account}

chains:
  api:
    - *abuse
    - allow: {name: office, ranges: 192.0.2.0/24}
    - deny: {name: blocked, ranges: [198.51.100.7, {file: deny.txt}]}
    - window: {<<: *minute, name: ip, limit: 120}
    - fixed: {<<: *minute, name: net, key: {subnet: [24, 48]}, limit: 1_000, shadow: true}
    - bucket:
        name: token
        key: {header: X-Api-Token, optional: true}
        limit: 50
        per: 1s
        burst: 100
        tiers:
          key: {claim: plan}
          limits: {free: 5, pro: 500}
    - slow_body: {name: slow, grace: 1m30s}
    - adaptive: {name: load}
    - breaker: {name: backend, failure_statuses: [502, 504]}
  export:
    extends: api
    failure_mode: closed
    guards:
      - quota: {name: daily, key: client, limit: 10, period: day, zone: Asia/Shanghai, count: successes}
      - concurrency: {name: running, key: client, limit: 2}
      - queue: {name: pace, key: global, limit: 100, per: 1s, max_wait: 500ms}
      - lock: {name: one, key: [route, {path: id}]}
  signup:
    - device_cookie: {name: device}
    - distinct: {name: accounts, key: device, of: account, limit: 3, per: 24h}
    - challenge:
        name: human
        verifier:
          recaptcha: {secret: {env: WEIR_TEST_SECRET}, action: signup, min_score: 0.7}
  app:
    - device_fingerprint: {name: install, key: {query: install}}
    - window: {name: phone, key: {phone: to, region: CN}, limit: 1, per: 1m}
  partner:
    - signature:
        name: signed
        scheme: plain
        secrets:
          acme: {env: WEIR_TEST_SECRET}
          globex: [{env: WEIR_TEST_SECRET}, {env: WEIR_TEST_SECRET}]
    - window: {name: rate, key: signer, limit: 50, per: 1s}
  events:
    - webhook: {name: events, scheme: standard, secrets: {env: WEIR_TEST_SECRET}, retention: 1d12h}
  send:
    - sms: &sms {region: CN, daily_budget: 1000, verifier: image, success_statuses: 200, ban: {strikes: 5}}
  verify:
    - sms_verify: *sms
  login:
    - login: {field: email, success_statuses: [303], verifier: {altcha: {cost: 1000}}}

routes:
  - {match: /api/, chain: api}
  - {match: "/api/export/{id}", chain: export}
  - {match: [POST /signup, POST /invite], chain: signup}
  - {match: /partner/, chain: partner}
  - {match: POST /sms, chain: send}
  - {match: POST /login, chain: login}
  - {match: /api/health, chain: none}
