-- The libraries that Redis adds. Lists of values pass to and from Rust as a table and a count.
local natives, globals, read_only = ...
local select, unpack = select, globals.unpack

local function spread(values, count)
  return unpack(values, 1, count)
end

globals.cjson = read_only { encode = natives.json_encode, decode = natives.json_decode, null = natives.null }

local function unpack_limit(bytes, most, offset)
  local values, count, next_offset = natives.msgpack_decode(bytes, most, offset or 0)
  return next_offset, spread(values, count)
end

globals.cmsgpack = read_only {
  pack = function(...) return natives.msgpack_encode({ ... }, select("#", ...)) end,
  unpack = function(bytes) return spread(natives.msgpack_decode(bytes, nil, 0)) end,
  unpack_one = function(bytes, offset) return unpack_limit(bytes, 1, offset) end,
  unpack_limit = unpack_limit,
}

globals.struct = read_only {
  pack = function(format, ...) return natives.struct_pack(format, { ... }) end,
  unpack = function(format, bytes, from) return spread(natives.struct_unpack(format, bytes, from or 1)) end,
  size = natives.struct_size,
}

local bit = natives.bit

for _, name in ipairs { "band", "bor", "bxor" } do
  local combine = bit[name]
  bit[name] = function(result, ...)
    local count = select("#", ...)
    if count == 1 then return combine(result, ...) end
    local rest = { ... }
    for index = 1, count do result = combine(result, rest[index]) end
    return bit.tobit(result)
  end
end

globals.bit = read_only(bit)
