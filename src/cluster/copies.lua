-- The start of publish.lua, claim.lua and merge.lua: reads and writes what Redis knows of the
-- copies of one message for one recipient. That is three hashes, each with a field for every copy,
-- by queue id. KEYS has the three for each recipient.
--
-- The receipt: "STATE EXPIRY HOLDER CLAIMANT GRACE". Holder and claimant name leases; the claimant
--   may be empty. A claimed receipt is spent when its grace ends, which for an idempotency key is
--   later. Earlier releases delete a field in any other form, so the rest has keys of its own.
-- The date: the copy's Date in seconds, if it has one.
-- The latest reply: "CODE TIME DATE STAGE CLAIM", kept for a minute. The code is 452 or 250, and
--   the time is in microseconds, or 0 if unknown. The stage is 'withheld' while the copy may still be withdrawn,
--   'firm' once it will be sent, or the id of the copy that it was withdrawn for. CLAIM names the
--   claim that wrote a 250 which its relay has yet to confirm. DATE and CLAIM may be empty.
--
-- ARGV: what precedes a lease's name in its key, this relay's lease, how far in seconds a retry's
-- Date may be from its copy's, how long in ms a reply is kept, and then what the script takes.
local leases, me, DATE_TOLERANCE, REPLY_LIFE = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- How long, in ms, a claim is remembered for a holder that may yet have to hear of it.
local CLAIM_LIFE = 600000

local arguments_taken = 4
local function take(count)
  arguments_taken = arguments_taken + count
  return unpack(ARGV, arguments_taken - count + 1, arguments_taken)
end

local function whole(number)
  return number and ('%.0f'):format(number) or ''
end

local function fields(key)
  local list, by_id = redis.call('HGETALL', key), {}
  for i = 1, #list, 2 do by_id[list[i]] = list[i + 1] end
  return pairs(by_id)
end

-- All that is known for the recipient with this number.
local function load(number)
  local known = { copies = {}, dates = {}, replies = {} }
  known.receipt_key, known.date_key, known.reply_key = unpack(KEYS, 3 * number - 2, 3 * number)
  for id, text in fields(known.receipt_key) do
    local state, expiry, holder, claimant, grace = text:match('^(%S+) (%d+) (%S+) (%S*) (%d+)$')
    if state and tonumber(expiry) > now then
      known.copies[id] = {
        state = state, expiry = tonumber(expiry), holder = holder, claimant = claimant, grace = tonumber(grace),
      }
    else
      redis.call('HDEL', known.receipt_key, id)
    end
  end
  for id, text in fields(known.date_key) do
    if known.copies[id] then known.dates[id] = tonumber(text) else redis.call('HDEL', known.date_key, id) end
  end
  for id, text in fields(known.reply_key) do
    local code, at, date, stage, claim = text:match('^(%d+) (%d+) (%S*) (%S+) (%S*)$')
    if code and (at == '0' or tonumber(at) > (now - REPLY_LIFE) * 1000) then
      known.replies[id] = { code = code, at = tonumber(at), date = tonumber(date), stage = stage, claim = claim }
    else
      redis.call('HDEL', known.reply_key, id)
    end
  end
  return known
end

local function save_copy(known, id)
  local copy, last = known.copies[id], now
  if copy then
    local text = { copy.state, whole(copy.expiry), copy.holder, copy.claimant, whole(copy.grace) }
    redis.call('HSET', known.receipt_key, id, table.concat(text, ' '))
    if known.dates[id] then redis.call('HSET', known.date_key, id, whole(known.dates[id])) end
  else
    redis.call('HDEL', known.receipt_key, id)
    redis.call('HDEL', known.date_key, id)
  end
  for _, other in pairs(known.copies) do last = math.max(last, other.expiry) end
  redis.call('PEXPIREAT', known.receipt_key, whole(last))
  redis.call('PEXPIREAT', known.date_key, whole(last))
end

local function save_reply(known, id)
  local reply = known.replies[id]
  local text = { reply.code, whole(reply.at), whole(reply.date), reply.stage, reply.claim }
  redis.call('HSET', known.reply_key, id, table.concat(text, ' '))
  redis.call('PEXPIREAT', known.reply_key, whole(now + REPLY_LIFE))
end

local function is_withdrawn(reply)
  return reply and reply.stage ~= 'withheld' and reply.stage ~= 'firm'
end

-- Notes a reply that was given for a copy. They may be heard in any order: a 250 outdates a 452.
local function note_reply(known, id, code, at, date, stage)
  local reply = known.replies[id] or { code = code, at = at, stage = 'firm', claim = '' }
  -- A 250 for a withdrawn copy shows that its relay never heard of the withdrawal.
  if is_withdrawn(reply) and code == '250' and reply.code == '452' then reply.stage = 'withheld' end
  if not is_withdrawn(reply) then reply.stage = stage or reply.stage end
  if code == '250' then
    reply.code, reply.at, reply.claim = code, at, ''
  elseif reply.code == '452' then
    reply.at = math.max(reply.at, at)
  end
  reply.date = reply.date or date
  known.replies[id] = reply
  save_reply(known, id)
  return reply
end

-- Whether a message with this Date, or with none, can be the one that a copy was kept for.
local function date_fits(known, id, date)
  local kept = known.dates[id] or (known.replies[id] and known.replies[id].date)
  return not (date and kept) or math.abs(date - kept) <= DATE_TOLERANCE
end

local function claimed_by_peer(copy)
  return copy and copy.claimant ~= '' and copy.claimant ~= copy.holder
end

