-- Writes the shared ledger unless somebody else has since it was read, and renews this relay's
-- lease. Gives whether it wrote, and whether the lease was still there.
-- KEYS: the ledger, the lease. ARGV: version read, new version, value, the two lives in ms.
local leased = redis.call('EXISTS', KEYS[2])
redis.call('SET', KEYS[2], '', 'PX', ARGV[5])
if (redis.call('HGET', KEYS[1], 'version') or '') ~= ARGV[1] then
  return { 0, leased }
end
redis.call('HSET', KEYS[1], 'version', ARGV[2], 'value', ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[4])
return { 1, leased }
