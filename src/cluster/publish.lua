-- Follows copies.lua. Takes for each recipient a word for what has happened, and five details.
local function stands(known, id, state, life, date)
  local copy = known.copies[id]
  -- A claim that the holder made over an earlier connection came to nothing: it still has the receipt.
  local kept = copy and (copy.holder == me or claimed_by_peer(copy))
  local claimant, grace = kept and copy.claimant or '', kept and copy.grace or 0
  known.copies[id] = { state = state, expiry = now + life, holder = me, claimant = claimant, grace = grace }
  known.dates[id] = tonumber(date)
  save_copy(known, id)
end

local function gone(known, id)
  local copy = known.copies[id]
  if claimed_by_peer(copy) then
    -- The holder may crash before its spool has synced this, and publish the receipt again.
    copy.expiry = math.min(copy.expiry, now + CLAIM_LIFE)
  else
    known.copies[id] = nil
  end
  save_copy(known, id)
end

local function unclaimed(known, id, lease)
  local copy = known.copies[id]
  if copy and copy.claimant == lease then
    copy.claimant = ''
    save_copy(known, id)
  end
end

-- The claim led to no 250, or its relay never got the answer.
local function abandoned(known, claim, lease)
  for id, reply in pairs(known.replies) do
    if reply.claim == claim then
      -- The time of the 452 is no longer known, only that it came before the submission.
      reply.code, reply.at, reply.claim = '452', 0, ''
      save_reply(known, id)
      unclaimed(known, id, lease)
    end
  end
end

local function replied(known, id, code, at, date, stage)
  note_reply(known, id, code, tonumber(at), tonumber(date), stage)
end

local ACTIONS = { stands = stands, gone = gone, unclaimed = unclaimed, abandoned = abandoned, replied = replied }
for number = 1, #KEYS / 3 do
  local action = ACTIONS[take(1)]
  action(load(number), take(5))
end
return 0
