-- Gives Redis's time, the shared ledger with its version, and the roster if its key is given.
-- KEYS: the ledger, and perhaps the roster.
local time = redis.call('TIME')
local ledger = redis.call('HMGET', KEYS[1], 'version', 'value')
local roster = KEYS[2] and redis.call('HGETALL', KEYS[2]) or {}
return { time[1], time[2], ledger[1] or '', ledger[2] or '', roster }
