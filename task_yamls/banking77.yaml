description: The intent of a bank customer's question, out of 77
citation: Casanueva et al. 2020
licence: CC BY 4.0

source: {hub: legacy-datasets/banking77}
splits: {pool: train, evaluation: test}
label:
  column: label
  values: [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
    26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49,
    50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73,
    74, 75, 76
  ]

minimal:
  input: "query: {{ text }}"
  options: [
    activate my card, age limit, apple pay or google pay, atm support, automatic top up,
    balance not updated after bank transfer, balance not updated after cheque or cash deposit,
    beneficiary not allowed, cancel transfer, card about to expire, card acceptance, card arrival,
    card delivery estimate, card linking, card not working, card payment fee charged,
    card payment not recognised, card payment wrong exchange rate, card swallowed,
    cash withdrawal charge, cash withdrawal not recognised, change pin, compromised card,
    contactless not working, country support, declined card payment, declined cash withdrawal,
    declined transfer, direct debit payment not recognised, disposable card limits,
    edit personal details, exchange charge, exchange rate, exchange via app,
    extra charge on statement, failed transfer, fiat currency support, get disposable virtual card,
    get physical card, getting spare card, getting virtual card, lost or stolen card,
    lost or stolen phone, order physical card, passcode forgotten, pending card payment,
    pending cash withdrawal, pending top up, pending transfer, pin blocked, receiving money,
    Refund not showing up, request refund, "reverted card payment?", supported cards and currencies,
    terminate account, top up by bank transfer charge, top up by card charge,
    top up by cash or cheque, top up failed, top up limits, top up reverted, topping up by card,
    transaction charged twice, transfer fee charged, transfer into account,
    transfer not received by recipient, transfer timing, unable to verify identity,
    verify my identity, verify source of funds, verify top up, virtual card not working,
    visa or mastercard, why verify identity, wrong amount of cash received,
    wrong exchange rate for cash withdrawal
  ]

manual:
  origin: ours
  input: "A customer asks: {{ text | trim }}"
  options: [
    "Intent: activate my card", "Intent: age limit", "Intent: apple pay or google pay",
    "Intent: atm support", "Intent: automatic top up",
    "Intent: balance not updated after bank transfer",
    "Intent: balance not updated after cheque or cash deposit", "Intent: beneficiary not allowed",
    "Intent: cancel transfer", "Intent: card about to expire", "Intent: card acceptance",
    "Intent: card arrival", "Intent: card delivery estimate", "Intent: card linking",
    "Intent: card not working", "Intent: card payment fee charged",
    "Intent: card payment not recognised", "Intent: card payment wrong exchange rate",
    "Intent: card swallowed", "Intent: cash withdrawal charge",
    "Intent: cash withdrawal not recognised", "Intent: change pin", "Intent: compromised card",
    "Intent: contactless not working", "Intent: country support", "Intent: declined card payment",
    "Intent: declined cash withdrawal", "Intent: declined transfer",
    "Intent: direct debit payment not recognised", "Intent: disposable card limits",
    "Intent: edit personal details", "Intent: exchange charge", "Intent: exchange rate",
    "Intent: exchange via app", "Intent: extra charge on statement", "Intent: failed transfer",
    "Intent: fiat currency support", "Intent: get disposable virtual card",
    "Intent: get physical card", "Intent: getting spare card", "Intent: getting virtual card",
    "Intent: lost or stolen card", "Intent: lost or stolen phone", "Intent: order physical card",
    "Intent: passcode forgotten", "Intent: pending card payment", "Intent: pending cash withdrawal",
    "Intent: pending top up", "Intent: pending transfer", "Intent: pin blocked",
    "Intent: receiving money", "Intent: Refund not showing up", "Intent: request refund",
    "Intent: reverted card payment?", "Intent: supported cards and currencies",
    "Intent: terminate account", "Intent: top up by bank transfer charge",
    "Intent: top up by card charge", "Intent: top up by cash or cheque", "Intent: top up failed",
    "Intent: top up limits", "Intent: top up reverted", "Intent: topping up by card",
    "Intent: transaction charged twice", "Intent: transfer fee charged",
    "Intent: transfer into account", "Intent: transfer not received by recipient",
    "Intent: transfer timing", "Intent: unable to verify identity", "Intent: verify my identity",
    "Intent: verify source of funds", "Intent: verify top up", "Intent: virtual card not working",
    "Intent: visa or mastercard", "Intent: why verify identity",
    "Intent: wrong amount of cash received", "Intent: wrong exchange rate for cash withdrawal"
  ]

published:
  pool:
    examples: 10003
    sha256: a5c4656a58066dcadf4c6d7229a3c1f070ae4b0b084893a7ad23d9f561979fd5
  evaluation:
    examples: 3080
    sha256: afc083cac61f9d72313e5b6d95bc6d33718f457ca333534c7d9fe85f3914854a
