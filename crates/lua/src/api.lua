-- The `redis` table, and the way into a script.
local natives, globals, read_only = ...
local error, select, type, xpcall = error, select, type, xpcall

-- As in bridge.rs.
local CALL, CHECK_ACL, SET_RESP = 1, 2, 3
-- More arguments than this travel in a table.
local MOST_LOOSE = 64
local FLAGS = {
  ["no-writes"] = true, ["allow-oom"] = true, ["allow-stale"] = true, ["no-cluster"] = true,
  ["allow-cross-slot-keys"] = true,
}
local SETTINGS = { function_name = "string", callback = "function", description = "string", flags = "table" }

local function fail(text)
  error({ err = "ERR " .. text })
end

local function no_bridge()
  fail("commands can't be called while a library loads")
end

local bridge = no_bridge
-- While a library's top level runs: its functions in order, and by name.
local functions, by_name

local function ask(request, ...)
  local count = select("#", ...)
  if count > MOST_LOOSE then return bridge(request, count, { ... }) end
  return bridge(request, count, ...)
end

local function raise_if_error(reply, is_error)
  if is_error then error(reply) end
  return reply
end

local redis = {
  LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
  REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3,
  REDIS_VERSION = "7.2.4", REDIS_VERSION_NUM = 0x070204,
}

function redis.call(...)
  return raise_if_error(ask(CALL, ...))
end

function redis.pcall(...)
  return (ask(CALL, ...))
end

function redis.acl_check_cmd(...)
  return raise_if_error(ask(CHECK_ACL, ...))
end

function redis.setresp(version)
  version = tonumber(version)
  if version ~= 2 and version ~= 3 then fail("RESP version must be 2 or 3.") end
  bridge(SET_RESP, version)
end

function redis.error_reply(text)
  if type(text) ~= "string" then return { err = "ERR wrong number or type of arguments" } end
  text = text:match("^%-?(.*)")
  return { err = text:find(" ", 1, true) and text or "ERR " .. text }
end

function redis.status_reply(text)
  if type(text) ~= "string" then return { err = "ERR wrong number or type of arguments" } end
  return { ok = text }
end

function redis.sha1hex(...)
  if select("#", ...) ~= 1 then fail("wrong number of arguments") end
  return natives.sha1hex(... or "")
end

function redis.log(level, ...)
  if select("#", ...) == 0 then fail("redis.log() requires two arguments or more.") end
  if type(level) ~= "number" then fail("First argument must be a number (log level).") end
  if level < redis.LOG_DEBUG or level > redis.LOG_WARNING then fail("Invalid debug level.") end
  local words = {}
  for _, word in ipairs { ... } do
    if type(word) == "string" or type(word) == "number" then words[#words + 1] = word end
  end
  natives.log(level, globals.table.concat(words, " "))
end

function redis.replicate_commands()
  return true
end

function redis.set_repl(flags)
  if flags ~= redis.REPL_ALL then fail("Invalid replication flags. Every write is replicated: use REPL_ALL.") end
end

function redis.register_function(settings, callback)
  if not functions then fail("redis.register_function can only be called on FUNCTION LOAD command") end
  if type(settings) ~= "table" then settings = { function_name = settings, callback = callback } end
  for setting, value in pairs(settings) do
    if not SETTINGS[setting] then fail("unknown argument given to redis.register_function") end
    if type(value) ~= SETTINGS[setting] then
      fail(setting .. " argument given to redis.register_function must be a " .. SETTINGS[setting])
    end
  end
  local name, flags = rawget(settings, "function_name"), {}
  callback = rawget(settings, "callback")
  if not name then fail("redis.register_function must get a function name argument") end
  if not callback then fail("redis.register_function must get a callback argument") end
  for index, flag in ipairs(rawget(settings, "flags") or {}) do
    if not FLAGS[flag] then fail("unknown flag given") end
    flags[index] = flag
  end
  if by_name[name] then fail("Function already exists in the library") end
  by_name[name] = callback
  functions[#functions + 1] = { name = name, description = rawget(settings, "description"), flags = flags }
end

globals.redis = read_only(redis)
globals.server = globals.redis

local function locate(problem)
  natives.note_line()
  return problem
end

-- A library's top level runs before each call, so that its locals carry nothing over.
local function run_library(chunk, host, keys, arguments, name)
  functions, by_name = {}, {}
  chunk()
  local registered, callback = functions, by_name[name]
  functions, by_name = nil, nil
  if not host then return registered end
  bridge = host
  return callback(keys, arguments)
end

-- Returns whether all went well, and the result or the error. With only a chunk, it lists a library's functions.
return function(chunk, host, seed, keys, arguments, name)
  natives.reset_random(seed or 0)
  bridge, functions, by_name = no_bridge, nil, nil
  if name or not host then
    globals.KEYS, globals.ARGV = nil, nil
    return xpcall(function() return (run_library(chunk, host, keys, arguments, name)) end, locate)
  end
  bridge, globals.KEYS, globals.ARGV = host, keys, arguments
  return xpcall(chunk, locate)
end
