-- Follows copies.lua. Finds for each withheld copy another that makes it needless; withheld.rs has
-- the rules.
--
-- Takes the leases whose pending receipts are known to be true, with spaces between, and for each
-- recipient the ms by which its receipt outlasts a 250 and the latest reply for its withheld copy:
-- queue id, code, time and Date. Gives for each the other copy's id, or '' if this one is to be sent.
local trusted = {}
for lease in take(1):gmatch('%S+') do trusted[lease] = true end

-- Whether a copy is sure to be on a disk or sent, and no 250 has been given for it.
local function awaits_retry(copy)
  return copy
    and (copy.state == 'sent' or (copy.state == 'pending' and trusted[copy.holder]))
    and (copy.claimant == '' or copy.grace > now - REPLY_LIFE)
end

local function is_same_message(mine, copy, reply, keyed)
  if keyed then return awaits_retry(copy) end
  if reply.code == '250' then return mine.code == '452' and mine.at < reply.at end
  return awaits_retry(copy) and (mine.code == '452' or reply.at < mine.at)
end

-- Every relay ranks two copies alike, so they are never both withdrawn.
local function outranks(id, reply, my_id, mine)
  if reply.stage ~= 'withheld' then return reply.stage == 'firm' end
  if reply.code ~= mine.code then return reply.code == '250' end
  return id < my_id
end

local function find_twin(known, my_id, mine, keyed)
  for _, by_id in ipairs({ known.replies, known.copies }) do
    for id in pairs(by_id) do
      -- A receipt with no recent reply is of an earlier 452.
      local reply = known.replies[id] or { code = '452', at = 0, stage = 'firm' }
      if id ~= my_id
        and date_fits(known, id, mine.date)
        and outranks(id, reply, my_id, mine)
        and is_same_message(mine, known.copies[id], reply, keyed)
      then
        return id
      end
    end
  end
end

local function merge(known, grace, my_id, code, at, date)
  grace = tonumber(grace)
  local mine = note_reply(known, my_id, code, tonumber(at), tonumber(date), 'withheld')
  -- The answer to an earlier try was lost.
  if is_withdrawn(mine) then return mine.stage end
  local twin = find_twin(known, my_id, mine, grace > 0)
  mine.stage = twin or 'firm'
  save_reply(known, my_id)
  if not twin then return '' end

  -- The twin takes over this copy's reply, and a 250 spends its receipt.
  note_reply(known, twin, mine.code, mine.at, mine.date)
  local copy = known.copies[twin]
  if copy and mine.code == '250' and (grace == 0 or copy.claimant == '') then
    copy.claimant, copy.grace = me, grace > 0 and now + grace or 0
    save_copy(known, twin)
  end
  known.copies[my_id] = nil
  save_copy(known, my_id)
  return twin
end

local twins = {}
for number = 1, #KEYS / 3 do twins[number] = merge(load(number), take(5)) end
return twins
