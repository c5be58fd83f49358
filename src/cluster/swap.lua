-- Renews this relay's lease, and writes the shared ledger unless somebody else has since it was
-- read. Gives whether it wrote, and whether the lease was still there. The last arguments are names
-- and values to write to the roster with it; an empty value deletes the name.
local ledger, lease, line, roster = unpack(KEYS)
local version_read, version, value, life, insists, roster_life = unpack(ARGV, 1, 6)
-- How long a relay that has died in the line holds up the others, in ms.
local PLACE_LIFE = 500

local leased = redis.call('EXISTS', lease)
redis.call('SET', lease, '', 'PX', life)

-- A relay far from Redis would lose every race to nearer ones, so losers line up and go first.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', line, '-inf', now - PLACE_LIFE)
redis.call('ZREMRANGEBYSCORE', line, now + 1, '+inf')
local first = redis.call('ZRANGE', line, 0, 0)[1] or lease
if first ~= lease or (redis.call('HGET', ledger, 'version') or '') ~= version_read then
  if insists == '1' then
    redis.call('ZADD', line, 'NX', now, lease)
    redis.call('PEXPIRE', line, PLACE_LIFE)
  end
  return { 0, leased }
end

redis.call('ZREM', line, lease)
redis.call('HSET', ledger, 'version', version, 'value', value)
redis.call('PEXPIRE', ledger, life)
for i = 7, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    redis.call('HDEL', roster, ARGV[i])
  else
    redis.call('HSET', roster, ARGV[i], ARGV[i + 1])
  end
end
redis.call('PEXPIRE', roster, roster_life)
return { 1, leased }
