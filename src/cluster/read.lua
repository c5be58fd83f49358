-- Gives Redis's time, and the shared ledger with its version. KEYS: the ledger.
local time = redis.call('TIME')
local ledger = redis.call('HMGET', KEYS[1], 'version', 'value')
return { time[1], time[2], ledger[1] or '', ledger[2] or '' }
