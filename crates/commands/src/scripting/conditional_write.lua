-- Checks conditions, and writes only if all hold.
--
-- ARGV is a series of steps, with the checks first. A step is a verb, a text, a number, the count of its command's
-- words, and those words.
--
--   present  The reply is neither null nor 0.
--   absent   It is null or 0.
--   equal    It starts with the text, and the number is its length.
--   write    Unless the number is 0, the reply of the step before replaces that word.
--
-- It returns {n} if step n did not hold, and otherwise {0, the last reply}.

local steps, at = {}, 1
while at <= #ARGV do
  local last = at + 3 + ARGV[at + 3]
  local words = { unpack(ARGV, at + 4, last) }
  -- Before anything runs, because an error undoes nothing.
  if not redis.acl_check_cmd(unpack(words)) then
    return redis.error_reply("NOPERM this user may not run " .. words[1] .. " on this key")
  end
  steps[#steps + 1] = { verb = ARGV[at], text = ARGV[at + 1], number = tonumber(ARGV[at + 2]), words = words }
  at = last + 1
end

local function holds(step, reply)
  if step.verb == "equal" then
    local found = reply and tostring(type(reply) == "table" and reply.ok or reply)
    return found and #found == step.number and found:sub(1, #step.text) == step.text
  end
  return (reply ~= false and reply ~= 0) == (step.verb == "present")
end

local reply
for index, step in ipairs(steps) do
  if step.verb == "write" and step.number > 0 then
    step.words[step.number] = reply
  end
  reply = redis.pcall(unpack(step.words))
  if type(reply) == "table" and reply.err then
    return reply
  elseif step.verb ~= "write" and not holds(step, reply) then
    return { index }
  end
end
return { 0, reply }
