-- Follows copies.lua. Claims the receipts for a submission, all or none.
--
-- Takes a name for the claim, the ms by which the receipts outlast a 250, the message's Date or '',
-- and for each recipient the queue id of its receipt in this relay's spool, or ''.
-- Gives 'found' and for each recipient a state, its copy's id and the ids claimed. Or gives 'wait'
-- if a living relay has yet to send a copy, or 'no-lease' if Redis may have lost receipts.
local claim, grace, date = take(3)
grace, date = tonumber(grace), tonumber(date)
local keyed = grace > 0

local RANK = { orphan = 1, ['recipient-refused'] = 2, refused = 3, spent = 4, pending = 5, sent = 6, own = 7 }

-- What a copy means for a submission here, and whether a 250 would use its receipt up.
local function weigh(copy, own)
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
  if copy.state == 'pending' and redis.call('EXISTS', leases .. copy.holder) == 0 then return 'orphan', not keyed end
  return copy.state, copy.claimant == '' and (copy.state == 'sent' or copy.state == 'pending')
end

local found, loaded, owned = {}, {}, {}
for number = 1, #KEYS / 3 do
  local own, known, best = take(1), load(number), { 'none', '', {} }
  if own ~= '' and not known.copies[own] then
    -- Not published yet. The claim must be here when it is.
    known.copies[own] = { state = 'unknown', expiry = now + CLAIM_LIFE, holder = me, claimant = '', grace = 0 }
  end
  for id, copy in pairs(known.copies) do
    if id == own or date_fits(known, id, date) then
      local state, used = weigh(copy, id == own)
      if (RANK[state] or 0) > (RANK[best[1]] or 0) then best[1], best[2] = state, id end
      if used then table.insert(best[3], id) end
    end
  end
  if best[1] == 'pending' then return { 'wait', {} } end
  found[number], loaded[number], owned[number] = best, known, own
end
if redis.call('EXISTS', leases .. me) == 0 then return { 'no-lease', {} } end

for number, known in ipairs(loaded) do
  local state, best, used = unpack(found[number])
  for _, id in ipairs(used) do
    local copy, absorbs = known.copies[id], id == best and state ~= 'orphan'
    -- A receipt that is spent on a 250 for another copy has a grace that ends now. By that,
    -- merge.lua knows that the two are still to be made one.
    copy.claimant, copy.grace = me, (keyed or not absorbs) and now + grace or 0
    if id == owned[number] then copy.holder = me end
    save_copy(known, id)
    -- Else a merge that runs before the 250 is published would find neither receipt nor reply.
    if absorbs and not (known.replies[id] and known.replies[id].code == '250') then
      note_reply(known, id, '250', time[1] * 1000000 + time[2], date).claim = claim
      save_reply(known, id)
    end
  end
end
return { 'found', found }
