-- Records what has become of receipts. KEYS: the receipts. ARGV: this relay's lease, then for
-- each receipt its queue id, state, whether it outlasts a 250, and its life in ms.
for i, key in ipairs(KEYS) do
  local id, state, lasting, life = ARGV[4 * i - 2], ARGV[4 * i - 1], ARGV[4 * i], ARGV[4 * i + 1]
  local known = redis.call('HGET', key, 'id')
  if state == 'gone' then
    if known == id then redis.call('HSET', key, 'spent', 'gone') end
  elseif state == 'unclaimed' then
    if known == id and redis.call('HGET', key, 'spent') == ARGV[1] then redis.call('HDEL', key, 'spent') end
  elseif known == id or not known or state == 'pending' then
    -- News of the same copy leaves it spent. Only a copy that is still waiting displaces another.
    if known ~= id then redis.call('DEL', key) end
    redis.call('HSET', key, 'id', id, 'state', state, 'lasting', lasting, 'lease', ARGV[1])
    redis.call('PEXPIRE', key, life)
  end
end
return 0
