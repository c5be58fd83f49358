-- Claims a submission's receipts, all or none. Gives a state and a queue id for each, or nothing
-- if a living relay holds one that it has not sent yet.
-- KEYS: the receipts. ARGV: this relay's lease, then for each the queue id in its own spool, or ''.
local found, claims = {}, {}
for i, key in ipairs(KEYS) do
  local receipt = redis.call('HMGET', key, 'id', 'state', 'lasting', 'lease', 'spent')
  local id, state, spent = receipt[1], receipt[2], receipt[5]
  local own = id == ARGV[i + 1]
  if not id or spent == ARGV[1] then
    state = 'none'
  elseif spent then
    state = 'spent'
  elseif state == 'pending' and not own then
    if redis.call('EXISTS', receipt[4]) == 1 then return {} end
    state = 'none'
  elseif state == 'pending' or state == 'sent' then
    if receipt[3] == '0' then claims[#claims + 1] = key end
    if own then state = 'own' end
  end
  found[i] = { state, id or '' }
end
for _, key in ipairs(claims) do redis.call('HSET', key, 'spent', ARGV[1]) end
return found
