-- Lua's own libraries. The count hook sees nothing of a C function, so each that can run long is replaced
-- or pays for its work.
local natives, globals, read_only = ...
local error, select, tonumber, type = error, select, tonumber, type
local is_read_only, refuse, search, spend = natives.is_read_only, natives.refuse, natives.search, natives.spend
local byte, format, lower, reverse, sub, upper =
  string.byte, string.format, string.lower, string.reverse, string.sub, string.upper
local concat, insert, remove, sort, unpack = table.concat, table.insert, table.remove, table.sort, unpack

-- Less work than this is not worth a call to the meter.
local NOTABLE = 128
local MOST_RESULTS = 8000
local LARGEST_INDEX = 2 ^ 31 - 1
-- As in pattern.rs.
local PATTERN, PLAIN, NO_ANCHOR, EITHER = 0, 1, 2, 3

local function pay(work)
  if work > NOTABLE then spend(work) end
end

local function paid_for(text)
  if #text > NOTABLE then spend(#text / 4) end
  return text
end

local function length_of(list)
  return type(list) == "table" and #list or 0
end

-- C would wrap a larger number around.
local function index_or(default, index)
  index = tonumber(index) or default
  if not (index >= -LARGEST_INDEX and index <= LARGEST_INDEX) then error("index out of range", 3) end
  return index
end

function globals.tonumber(value, base)
  if type(value) == "string" then pay(#value) end
  return tonumber(value, base)
end

function globals.unpack(list, first, last)
  first, last = index_or(1, first), index_or(length_of(list), last)
  if last - first >= MOST_RESULTS then error("too many results to unpack", 2) end
  pay(last - first)
  return unpack(list, first, last)
end

-- Strings. This table is also where a string finds its methods.

string.dump = nil
string.rep = natives.rep
function string.format(...) return paid_for(format(...)) end
function string.lower(text) return paid_for(lower(text)) end
function string.upper(text) return paid_for(upper(text)) end
function string.reverse(text) return paid_for(reverse(text)) end
function string.sub(text, first, last) return paid_for(sub(text, first, last)) end

local function paid_for_each(...)
  pay(select("#", ...))
  return ...
end

function string.byte(text, first, last)
  if last then return paid_for_each(byte(text, first, last)) end
  return byte(text, first)
end

local function captures(text, first, last, ...)
  if not first then return nil end
  if ... then return ... end
  return string.sub(text, first, last)
end

function string.find(text, pattern, from, is_plain)
  return search(text, pattern, from or 1, is_plain and PLAIN or EITHER)
end

function string.match(text, pattern, from)
  return captures(text, search(text, pattern, from or 1, PATTERN))
end

function string.gmatch(text, pattern)
  local from, length = 1, string.len(text)
  local function advance(first, last, ...)
    from = not first and length + 2 or last < first and first + 1 or last + 1
    return captures(text, first, last, ...)
  end
  return function()
    if from <= length + 1 then return advance(search(text, pattern, from, NO_ANCHOR)) end
  end
end
string.gfind = string.gmatch

local function expand(template, whole, ...)
  local found = { ... }
  return (string.gsub(template, "%%(.)", function(letter)
    local index = tonumber(letter)
    if not index then return letter end
    return index == 0 and whole or found[index] or error("invalid capture index", 0)
  end))
end

-- Gives a function from the whole match and the captures to what replaces them.
local function replacer(replacement)
  local kind = type(replacement)
  if kind == "function" then return function(_, ...) return replacement(...) end end
  if kind == "table" then return function(_, key) return replacement[key] end end
  if kind ~= "string" and kind ~= "number" then
    error("bad argument #3 to 'gsub' (string/function/table expected)", 3)
  end
  if search(replacement, "%", 1, PLAIN) then return function(...) return expand(replacement, ...) end end
  return function() return replacement end
end

function string.gsub(text, pattern, replacement, most)
  local replace, length, is_anchored = replacer(replacement), string.len(text), byte(pattern) == byte("^")
  local pieces, count, copied, from = {}, 0, 0, 1
  local function take(first, last, ...)
    if not first then return false end
    local value = replace(sub(text, first, last), captures(text, first, last, ...))
    if value then
      if type(value) ~= "string" and type(value) ~= "number" then
        error("invalid replacement value (a " .. type(value) .. ")", 0)
      end
      pieces[#pieces + 1] = sub(text, copied + 1, first - 1)
      pieces[#pieces + 1], copied = value, last
    end
    count, from = count + 1, last < first and first + 1 or last + 1
    return not is_anchored
  end
  most = tonumber(most) or length + 1
  while count < most and from <= length + 1 and take(search(text, pattern, from, PATTERN)) do end
  pieces[#pieces + 1] = sub(text, copied + 1)
  return paid_for(concat(pieces)), count
end

globals.string = read_only(string)

-- Tables.

local tables = { getn = table.getn }

function tables.concat(list, separator, first, last)
  first, last = index_or(1, first), index_or(length_of(list), last)
  pay(4 * (last - first))
  return paid_for(concat(list, separator, first, last))
end

function tables.insert(list, ...)
  if is_read_only[list] then refuse() end
  if select("#", ...) == 2 then pay(4 * (length_of(list) - index_or(0, (...)))) end
  return insert(list, ...)
end

function tables.remove(list, position)
  if position then pay(2 * (length_of(list) - index_or(0, position))) end
  return remove(list, position)
end

-- The hook sees a comparison that is written in Lua.
function tables.sort(list, precedes)
  if precedes then return sort(list, function(a, b) return precedes(a, b) end) end
  return sort(list, function(a, b) return a < b end)
end

function tables.maxn(list)
  local largest = 0
  for key in pairs(list) do
    if type(key) == "number" and key > largest then largest = key end
  end
  return largest
end

local function visitor(iterate)
  return function(list, visit)
    for key, value in iterate(list) do
      local result = visit(key, value)
      if result ~= nil then return result end
    end
  end
end
tables.foreach, tables.foreachi = visitor(pairs), visitor(ipairs)

globals.table = read_only(tables)

-- Numbers. The generator is POSIX's lrand48, as in Redis. It is seeded only when it is first used.

local pending_seed

function natives.reset_random(seed)
  pending_seed = seed
end

function math.randomseed(seed)
  pending_seed = tonumber(seed) or error("bad argument #1 to 'randomseed' (number expected)", 2)
end

function math.random(low, high)
  local fraction = natives.random(pending_seed)
  pending_seed = nil
  if not low then return fraction end
  if not high then low, high = 1, low end
  low, high = math.floor(low), math.floor(high)
  if low > high then error("bad argument to 'random' (interval is empty)", 2) end
  return math.floor(fraction * (high - low + 1)) + low
end

globals.math = read_only(math)
