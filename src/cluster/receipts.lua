-- Publishes and claims receipts. Each is a hash with a field for every kept copy, by queue id:
-- "STATE EXPIRY HOLDER CLAIMANT GRACE". Holder and claimant name leases; the claimant may be empty.
-- A claimed receipt is spent, but one for an idempotency key absorbs repeats until its grace ends.
-- KEYS: the receipts. ARGV: the action, what precedes a lease's name in its key, this relay's
-- lease, and then what the action takes.
local action, leases, me = ARGV[1], ARGV[2], ARGV[3]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- How long, in ms, a claim is remembered for a holder that may yet have to hear of it.
local CLAIM_LIFE = 600000

local function load(key)
  local copies, fields = {}, redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    local state, expiry, holder, claimant, grace = fields[i + 1]:match('^(%S+) (%d+) (%S+) (%S*) (%d+)$')
    if state and tonumber(expiry) > now then
      copies[fields[i]] = {
        state = state, expiry = tonumber(expiry), holder = holder, claimant = claimant, grace = tonumber(grace),
      }
    else
      redis.call('HDEL', key, fields[i])
    end
  end
  return copies
end

local function save(key, copies, id)
  local copy, last = copies[id], now
  if copy then
    local text = ('%s %.0f %s %s %.0f'):format(copy.state, copy.expiry, copy.holder, copy.claimant, copy.grace)
    redis.call('HSET', key, id, text)
  else
    redis.call('HDEL', key, id)
  end
  for _, other in pairs(copies) do last = math.max(last, other.expiry) end
  redis.call('PEXPIREAT', key, ('%.0f'):format(last))
end

local function claimed_by_peer(copy)
  return copy and copy.claimant ~= '' and copy.claimant ~= copy.holder
end

-- Takes for each receipt a queue id, and then a state and a life in ms, or 'gone', or 'unclaimed'
-- and the lease that had claimed it.
local function publish()
  for i, key in ipairs(KEYS) do
    local id, state, detail = unpack(ARGV, 3 * i + 1, 3 * i + 3)
    local copies = load(key)
    local copy = copies[id]
    if state == 'unclaimed' then
      if copy and copy.claimant == detail then copy.claimant = '' end
    elseif state == 'gone' and claimed_by_peer(copy) then
      -- The holder may crash before its spool has synced this, and publish the receipt again.
      copy.expiry = math.min(copy.expiry, now + CLAIM_LIFE)
    elseif state == 'gone' then
      copies[id] = nil
    else
      -- A claim that the holder made over an earlier connection came to nothing: it still has the receipt.
      local stands = copy and (copy.holder == me or claimed_by_peer(copy))
      local claimant, grace = stands and copy.claimant or '', stands and copy.grace or 0
      copies[id] = { state = state, expiry = now + detail, holder = me, claimant = claimant, grace = grace }
    end
    save(key, copies, id)
  end
  return 0
end

local RANK = { ['recipient-refused'] = 1, refused = 2, spent = 3, pending = 4, sent = 5, own = 6 }

-- What a copy means for a submission here, and whether a 250 would use its receipt up.
local function weigh(copy, own, keyed)
  local spent = copy.claimant ~= '' and now >= copy.grace
  if own then
    if spent and claimed_by_peer(copy) then return 'spent' end
    -- The spool keeps a key's time itself, and decides between two submissions under way here.
    if keyed or (copy.holder == me and copy.claimant == me) then return 'own' end
    return 'own', copy.state ~= 'refused' and copy.state ~= 'recipient-refused'
  end
  -- A copy of ours that the spool does not name is gone, and that news is on its way.
  if spent or copy.holder == me then return nil end
  -- Its holder may be dead, so the message is taken anew. That 250 still answers the old 452.
  if copy.state == 'pending' and redis.call('EXISTS', leases .. copy.holder) == 0 then return nil, not keyed end
  return copy.state, copy.claimant == '' and (copy.state == 'sent' or copy.state == 'pending')
end

-- Takes the ms by which the receipts outlast a 250, and for each its queue id in this spool, or ''.
-- Claims all or none. Gives for each a state, its copy's id and the ids claimed, or nothing at all
-- if a living relay has yet to send one.
local function claim()
  local grace, found, loaded = tonumber(ARGV[4]), {}, {}
  for i, key in ipairs(KEYS) do
    local own, copies, best = ARGV[i + 4], load(key), { 'none', '', {} }
    if own ~= '' and not copies[own] then
      -- Not published yet. The claim must be here when it is.
      copies[own] = { state = 'unknown', expiry = now + CLAIM_LIFE, holder = me, claimant = '', grace = 0 }
    end
    for id, copy in pairs(copies) do
      local state, used = weigh(copy, id == own, grace > 0)
      if (RANK[state] or 0) > (RANK[best[1]] or 0) then best[1], best[2] = state, id end
      if used then table.insert(best[3], id) end
    end
    if best[1] == 'pending' then return {} end
    found[i], loaded[i] = best, copies
  end
  for i, key in ipairs(KEYS) do
    for _, id in ipairs(found[i][3]) do
      local copy = loaded[i][id]
      copy.claimant, copy.grace = me, grace > 0 and now + grace or 0
      if id == ARGV[i + 4] then copy.holder = me end
      save(key, loaded[i], id)
    end
  end
  return found
end

return action == 'claim' and claim() or publish()
