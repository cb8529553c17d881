std = "lua51"
max_line_length = 120

-- Strings find their methods in Lua's own table, so the metered functions must replace those there.
files["src/libraries/standard.lua"] = { globals = { "string", "math" }, read_globals = { "table.getn" } }
