# yaml-language-server: $schema=../../policy/schema.json
#
# The same chains as in chains.go. Edit this file while the shop runs:
#
#   go run ./examples/shop -policy examples/shop/policy.yaml

chains:
  api:
    - ban: &abuse {name: abuse, key: ip}
    - window:
        name: ip
        key: ip
        limit: 120
        per: 1m
        costs: {key: route, values: {/api/export: 20}}

  coupon:
    - ban: *abuse
    - window: {name: ip, key: ip, limit: 30, per: 1m}
    - lock: {name: one-at-a-time, key: {path: code}}

  partner:
    - ban: *abuse
    - signature: {name: signed, secrets: {acme: {env: SHOP_PARTNER_SECRET}}}
    - bucket: {name: rate, key: signer, limit: 50, per: 1s, burst: 100}

  sms:
    - ban: *abuse
    - window: {name: ip, key: ip, limit: 60, per: 1h}
    - window: {name: cooldown, key: phone, limit: 1, per: 5s}
    - quota: {name: daily, key: phone, limit: 3, period: day, zone: Asia/Shanghai}

  signin:
    - sms: &codes
        region: CN
        zone: Asia/Shanghai
        daily_budget: 1000
        cooldown: 1m # after a send the page counts down from resendCooldown, in signin.go
        verifier: altcha
        captcha_after: 1
        success_statuses: [200]
        ban: *abuse

  verify:
    - sms_verify: *codes

  login:
    - login: {verifier: image, captcha_after: 2, success_statuses: [200], ban: *abuse}

  page:
    - device_cookie: {name: device}

keys:
  phone: {phone: phone, region: CN}
