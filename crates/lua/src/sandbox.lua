-- The globals that scripts see. They get only what is listed here, in the libraries and in api.lua.
--
-- A read-only table is an empty one whose metatable leads to the contents. Whatever writes without
-- metamethods must therefore refuse it.
local natives, environment = ...
local error, pcall, rawget, rawset = error, pcall, rawget, rawset
local select, setmetatable, type = select, setmetatable, type
local caught, spend = natives.caught, natives.spend

local globals, is_read_only, contents_of = {}, {}, {}
natives.is_read_only = is_read_only

local function refuse()
  error("Attempt to modify a readonly table", 2)
end
natives.refuse = refuse

local function read_only(contents, shell)
  shell = setmetatable(shell or {}, { __index = contents, __newindex = refuse, __metatable = false })
  is_read_only[shell], contents_of[shell] = true, contents
  return shell
end

for _, name in ipairs {
  "_VERSION", "assert", "error", "gcinfo", "getmetatable", "ipairs", "next", "pairs", "rawequal",
  "select", "setmetatable", "tostring", "type",
} do
  globals[name] = _G[name]
end

globals._G = read_only(globals, environment)
setmetatable(globals, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
})
getmetatable("").__metatable = read_only { __index = read_only(string) }

function globals.rawget(table, key)
  return rawget(contents_of[table] or table, key)
end

function globals.rawset(table, key, value)
  if is_read_only[table] then refuse() end
  return rawset(table, key, value)
end

-- Follows every protected call. `caught` raises again what must end the script.
local function settle(succeeded, ...)
  if succeeded then return true, ... end
  return false, caught((...))
end

-- As in Redis 7, an error table arrives as its text.
local function flatten(succeeded, ...)
  local problem = ...
  if not succeeded and type(problem) == "table" and type(rawget(problem, "err")) == "string" then
    return false, problem.err
  end
  return succeeded, ...
end

function globals.pcall(...)
  return flatten(settle(pcall(...)))
end

-- The handler runs after the stack has unwound. Before that, the count hook may be off.
local function handle(handler, succeeded, ...)
  if succeeded then return true, ... end
  return false, (select(2, settle(pcall(handler, ...))))
end

function globals.xpcall(body, handler)
  return handle(handler, settle(pcall(body)))
end

-- Each coroutine counts its instructions from zero, so a short one never meets the hook.
local function paid(make)
  return function(body)
    spend(500)
    return make(body)
  end
end

globals.coroutine = read_only {
  create = paid(coroutine.create),
  wrap = paid(coroutine.wrap),
  resume = function(...) return settle(coroutine.resume(...)) end,
  running = coroutine.running,
  status = coroutine.status,
  yield = coroutine.yield,
}

function globals.loadstring(text, name)
  return natives.compile(text, name or "=(loadstring)", environment)
end

function globals.load(read, name)
  local pieces = {}
  for piece in read do
    if piece == "" then break end
    pieces[#pieces + 1] = piece
  end
  return globals.loadstring(globals.table.concat(pieces), name)
end

-- The collector's settings would outlast the script, and a full collection can't pause.
function globals.collectgarbage(option)
  return option == "count" and collectgarbage("count") or 0
end

return globals, read_only
