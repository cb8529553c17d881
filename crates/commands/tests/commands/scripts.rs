use resp::Value;

use crate::support::{Node, check, show};

/// Each line is `Lua => reply`. A reply that ends in `...` is a prefix.
#[track_caller]
fn check_lua(cases: &str) {
    let mut node = Node::new();
    for line in cases.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (script, expected) = line.split_once(" => ").expect("a script and its reply");
        let actual = show(&node.call(&[b"EVAL", script.as_bytes(), b"0"]));
        if !expected.strip_suffix("...").is_some_and(|prefix| actual.starts_with(prefix)) {
            assert_eq!(actual, expected, "the reply to {script}");
        }
    }
}

#[test]
fn scripts_are_loaded_run_and_flushed() {
    check(
        r#"
        EVALSHA 63143b6f8007b98c53ca2149822777b3566f9241 0 => -NOSCRIPT No matching script. Please use EVAL.
        SCRIPT LOAD return => '63143b6f8007b98c53ca2149822777b3566f9241'
        EVALSHA 63143B6F8007B98C53CA2149822777B3566F9241 0 => nil
        FLUSHALL => OK
        DBSIZE => 0
        SCRIPT EXISTS 63143b6f8007b98c53ca2149822777b3566f9241 other => [1 0]
        SCRIPT FLUSH now => -ERR SCRIPT FLUSH only support SYNC|ASYNC option
        SCRIPT FLUSH ASYNC => OK
        SCRIPT EXISTS 63143b6f8007b98c53ca2149822777b3566f9241 => [0]
        EVAL return 0 => nil
        EVALSHA_RO 63143b6f8007b98c53ca2149822777b3566f9241 0 => nil
        EVAL "return {KEYS, ARGV}" 2 a b c => [['a' 'b'] ['c']]
        EVAL return 2 a => -ERR Number of keys can't be greater than number of args
        EVAL return -1 => -ERR Number of keys can't be negative
        EVAL return x => -ERR value is not an integer or out of range
        SCRIPT LOAD "return +" => -ERR Error compiling script (new function): user_script:1: unexpected symbol near '+'
        SCRIPT KILL => -NOTBUSY No scripts in execution right now.
        SCRIPT DEBUG YES => -ERR there is no script debugger
        "#,
    );
}

#[test]
fn values_convert_as_in_redis() {
    check_lua(
        r"
        return {1, 2.9, 'a', true, false, {3}, nil, 4} => [1 2 'a' 1 nil [3]]
        return redis.call('SET', 'k', 1.5) => OK
        return redis.call('GET', 'k') => '1.5'
        return redis.call('GET', 'none') == false => 1
        redis.call('SET', 'k', 1700000000000 * 4096) return redis.call('GET', 'k') => '6963200000000000'
        return {redis.call('ECHO', 1e21), redis.call('ECHO', 1e-9)} => ['1e+21' '1e-9']
        return {2^63, 0/0} => [-9223372036854775808 -9223372036854775808]
        return redis.error_reply('MINE oh') => -MINE oh
        return redis.status_reply('FINE') => FINE
        redis.call('HSET', 'h', 'f', 'v') return redis.call('HGETALL', 'h') => ['f' 'v']
        redis.setresp(3) return redis.call('HGETALL', 'h').map.f => 'v'
        return {double = 1.5} => '1.5'
        return redis.sha1hex('') => 'da39a3ee5e6b4b0d3255bfef95601890afd80709'
        ",
    );
}

#[test]
fn errors_have_the_texts_of_redis_and_undo_nothing() {
    check_lua(
        r"
        redis.call('SET', 'k', 'v') redis.call('INCR', 'k') => -ERR value is not an integer or out of range script: ...
        return redis.call('GET', 'k') => 'v'
        return redis.pcall('LPUSH', 'k', 1).err => 'WRONGTYPE Operation against a key holding the wrong kind of value'
        return redis.pcall('NOPE') => -ERR Unknown Redis command called from script
        return redis.pcall('GET') => -ERR Wrong number of args calling Redis command from script
        return redis.pcall('MULTI') => -ERR This Redis command is not allowed from script
        return redis.pcall('EVAL', 'return', 0) => -ERR This Redis command is not allowed from script
        return redis.pcall('GET', {}) => -ERR Lua redis lib command arguments must be strings or integers
        return redis.pcall() => -ERR Please specify at least one argument for this redis lib call
        error('oh') => -ERR user_script:1: oh script: ...
        return {pcall(redis.call, 'INCR', 'k')} => [nil 'ERR value is not an integer or out of range']
        ",
    );
}

#[test]
fn the_sandbox_keeps_nothing_and_reaches_nothing() {
    check_lua(
        r"
        return os => -ERR user_script:1: Script attempted to access nonexistent global variable 'os' script: ...
        x = 1 => -ERR user_script:1: Attempt to modify a readonly table script: ...
        redis.call = nil => -ERR user_script:1: Attempt to modify a readonly table script: ...
        return (pcall(rawset, _G, 'x', 1)) => nil
        return (pcall(table.insert, string, 1)) => nil
        return (pcall(setmetatable, _G, {})) => nil
        return (pcall(function() getmetatable('').__index.len = nil end)) => nil
        return (loadstring('\27Lua')) => nil
        return loadstring('return 7')() => 7
        return {rawget(_G, 'redis') == redis, type(rawget(redis, 'setresp')), rawget(_G, 'os')} => [1 'function']
        ",
    );
}

#[test]
fn the_libraries_work() {
    check_lua(
        r#"
        return cjson.encode({a = {1, 2.5, 'x/'}}) => '{\"a\":[1,2.5,\"x\\/\"]}'
        return cjson.decode('{"a": [1, null, "\\u00e9"]}').a[3] => '\xc3\xa9'
        return cjson.decode('[null]')[1] == cjson.null => 1
        return (pcall(cjson.decode, '[1,')) => nil
        return cmsgpack.pack({1, -1, 'a'}, {k = true}) => '\x93\x01\xff\xa1a\x81\xa1k\xc3'
        return {cmsgpack.unpack(cmsgpack.pack({1, {2}}, 'b', 2^40))} => [[1 [2]] 'b' 1099511627776]
        return (pcall(struct.pack, 'S', 0)) => nil
        return struct.pack('>Hbs', 258, -1, 'a') => '\x01\x02\xffa\x00'
        return {struct.unpack('<i2c0', '\2\0abc')} => ['ab' 5]
        return {bit.band(7, 14, 12), bit.lshift(1, 31), bit.tohex(255, 4)} => [4 -2147483648 '00ff']
        return {string.gsub('a b  c', '(%w)%s+', '%1,')} => ['a,b,c' 2]
        return {string.find('f(x) y', 'x) y')} => [3 6]
        return {'a' < 'b', 'a' < 'a\0', 'a\0a' < 'a\0b', 'z' < '\200', 'a' <= 'a', 'a' < 'a'} => [1 1 1 1 1 nil]
        return {string.find('key:12', '(%d+)$')} => [5 6 '12']
        local t = {} for w in ('a,b'):gmatch('[^,]+') do t[#t + 1] = w end return t => ['a' 'b']
        local t = {3, 1, 2} table.sort(t) table.insert(t, 1, 0) table.remove(t) return table.concat(t) => '012'
        return ('%5.1f|%s'):format(2, ('ab'):rep(2):sub(2):upper()) => '  2.0|BAB'
        math.randomseed(1) local a = math.random(1e6) math.randomseed(1) return a == math.random(1e6) => 1
        return coroutine.wrap(function() coroutine.yield(redis.call('PING')) end)() => PONG
        "#,
    );
}

#[test]
fn a_script_that_passes_a_limit_is_undone() {
    check_lua(
        r"
        redis.call('SET', 'k', 1) local s = 'x' while true do s = s .. s end => -ERR Script exceeded the memory limit...
        redis.call('SET', 'k', 1) pcall(string.rep, 'x', 2^30) => -ERR Script exceeded the memory limit...
        redis.call('SET', 'k', 1) local function f() return 1 + f() end f() => -ERR user_script:1: stack overflow...
        redis.call('SET', 'k', 1) local t = {} t[1] = t return t => -ERR Script exceeded the stack limit...
        redis.call('SET', 'k', 1) unpack({}, 1, 1e6) => -ERR user_script:1: too many results to unpack...
        redis.call('SET', 'k', 1) string.byte(('x'):rep(9000), 1, -1) => -ERR stack overflow (string slice too long)...
        redis.call('SET', 'k', 1) coroutine.wrap(function() unpack({}, 1, 1e6) end)() => -ERR user_script:1: user_script:1: too many...
        redis.call('SET', 'k', 1) pcall(function() local s = 'x' while true do s = s .. s end end) => -ERR Script exceeded the memory limit...
        redis.call('SET', 'k', 1) while true do pcall(redis.log, 0, '') end => -ERR Script exceeded the time limit...
        return redis.call('EXISTS', 'k') => 0
        ",
    );
}

#[test]
fn an_error_that_only_mentions_a_limit_is_ordinary() {
    check_lua(
        r"
        redis.call('INCR', 'k') error('job failed: stack overflow') => -ERR user_script:1: job failed...
        redis.call('INCR', 'k') error({err = 'ERR stack overflow'}) => -ERR stack overflow...
        redis.call('INCR', 'k') return {pcall(error, 'not enough memory', 0)} => [nil 'not enough memory']
        return redis.call('GET', 'k') => '3'
        ",
    );
}

/// A pause stands for 10,000 units of work.
fn pauses_of(node: &mut Node, script: &str, argument: &str) -> usize {
    node.view.pauses = 0;
    let reply = node.call(&[b"EVAL", script.as_bytes(), b"0", argument.as_bytes()]);
    assert_eq!(reply, Value::Null, "{script}");
    node.view.pauses
}

#[test]
fn long_strings_that_differ_only_in_an_id_do_not_collide() {
    let script =
        "local pad, jobs = ('x'):rep(500), {} for id = 1001, 3000 do jobs[id] = pad .. id .. pad end";
    assert!(pauses_of(&mut Node::new(), script, "") < 50);
}

#[test]
fn a_long_chain_of_jumps_compiles_in_linear_work() {
    let code = format!("local a return {}7", "a or ".repeat(50_000));
    assert!(pauses_of(&mut Node::new(), "assert(loadstring(ARGV[1])() == 7)", &code) < 200);
}

#[test]
fn an_instruction_counts_for_all_that_it_walks() {
    let setup =
        "local s, t = ('1'):rep(1e6), {} for i = 1, 1e5 do t[i] = 1 end for i = 1, 1e5 do t[i] = nil end";
    let mut node = Node::new();
    let mut pauses =
        |step| pauses_of(&mut node, &format!("{setup} for i = 1, 20 do local _ = {step} end"), "");
    let idle = pauses("1");
    for step in ["s < s", "s <= s", "s + 1", "math.abs(s)", "s .. 'x'", "next(t)"] {
        assert!(pauses(step) >= idle + 20, "{step}");
    }
    node.check(
        r##"FUNCTION LOAD "#!lua name=a\nlocal s = ('x'):rep(1e6) for i = 1, 1000 do local _ = s < s end" => -ERR FUNCTION LOAD timeout"##,
    );
}

#[test]
fn a_script_gets_an_unsorted_set_in_order() {
    check(
        r#"
        SADD s b c a zz d => 5
        EVAL "return redis.call('SORT', 's', 'BY', 'nosort')" 0 => ['a' 'b' 'c' 'd' 'zz']
        "#,
    );
}

#[test]
fn eval_ro_stores_its_script_only_for_a_user_who_may_store_scripts() {
    check(
        r"
        ACL SETUSER reader on nopass +eval_ro +evalsha_ro => OK
        ACL SETUSER loader on nopass +eval_ro +evalsha_ro +script|load => OK
        AUTH reader any => OK
        EVAL_RO return 0 => nil
        EVALSHA_RO 63143b6f8007b98c53ca2149822777b3566f9241 0 => -NOSCRIPT...
        AUTH loader any => OK
        EVAL_RO return 0 => nil
        EVALSHA_RO 63143b6f8007b98c53ca2149822777b3566f9241 0 => nil
        ",
    );
}

#[test]
fn a_script_can_find_out_how_much_fits_on_the_stack() {
    check_lua(
        r"
        local n = 1 while pcall(unpack, {}, 1, 2 * n) do n = 2 * n end return n => 4096
        local t = {} for i = 1, 7900 do t[i] = i end return redis.call('RPUSH', 'l', unpack(t)) => 7900
        return #redis.call('LRANGE', 'l', 0, -1) => 7900
        local function f() return pcall(f) end return (f()) => 1
        local function f() return coroutine.wrap(f)() end return (pcall(f)) => nil
        ",
    );
}

#[test]
fn commands_in_a_script_never_wait_and_select_only_for_it() {
    check(
        r#"
        EVAL "return redis.call('BLPOP', 'l', 0)" 0 => nil
        EVAL "return redis.call('XREAD', 'BLOCK', 0, 'STREAMS', 's', '$')" 0 => nil
        EVAL "redis.call('SELECT', 1) return redis.call('SET', 'k', 1)" 0 => OK
        EVAL "return redis.call('SELECT', 17)" 0 => -ERR DB index is out of range...
        GET k => nil
        SELECT 1 => OK
        EVAL "return redis.call('KEYS', '*')" 0 => ['k']
        "#,
    );
}

#[test]
fn read_only_scripts_and_shebangs() {
    check(
        r##"
        EVAL_RO "return redis.pcall('SET', 'k', 1)" 0 => -ERR Write commands are not allowed from read-only scripts.
        EVAL_RO "return redis.pcall('PUBLISH', 'c', 1)" 0 => -ERR Write commands are not allowed from read-only scripts.
        EVAL "#!lua flags=no-writes\nreturn redis.pcall('DEL', 'k')" 0 => -ERR Write commands are not allowed...
        EVAL "#!lua flags=allow-oom,no-cluster\nreturn redis.call('INCR', 'k')" 0 => 1
        EVAL_RO "#!lua\nreturn 1" 0 => -ERR Can not execute a script with write flag using *_ro command.
        EVAL "#!lua flags=\nerror('oh')" 0 => -ERR user_script:2: oh...
        EVAL "#!lua" 0 => -ERR Invalid script shebang
        EVAL "#!js\n" 0 => -ERR Unexpected engine in script shebang: #!js
        SCRIPT LOAD "#!lua flags=odd\n" => -ERR Unexpected flag in script shebang: odd
        EVAL "#!lua name=x\n" 0 => -ERR Unknown lua shebang option: name=x
        "##,
    );
}

#[test]
fn a_script_has_only_the_rights_of_its_user() {
    check(
        r#"
        ACL SETUSER app on nopass +@scripting +get +publish ~app:* &news => OK
        AUTH app any => OK
        EVAL return 1 other => -NOPERM No permissions to access a key
        EVAL "return redis.pcall('GET', 'app:1')" 0 => nil
        EVAL "return redis.pcall('GET', 'other')" 0 => -ERR ACL failure in script: No permissions to access a key
        EVAL "return redis.pcall('PUBLISH', 'other', 1)" 0 => -ERR ACL failure in script: No permissions to access a channel
        EVAL "return redis.pcall('DEL', 'app:1')" 0 => -ERR ACL failure in script: User app has no permissions to run the 'del' command
        EVAL "return {redis.acl_check_cmd('GET', 'app:1'), redis.acl_check_cmd('GET', 'x')}" 0 => [1 nil]
        "#,
    );
}

#[test]
fn libraries_are_loaded_listed_and_dropped() {
    check(
        r##"
        FUNCTION LOAD "#!lua name=a\nredis.register_function('add', function(k, v) return redis.call('INCRBY', k[1], v[1]) end)" => 'a'
        FCALL ADD 1 k 5 => 5
        FCALL_RO add 1 k 5 => -ERR Can not execute a script with write flag using *_ro command.
        FCALL add x => -ERR Bad number of keys provided
        FCALL none 0 => -ERR Function not found
        FUNCTION LOAD "#!lua name=a\nredis.register_function('f', tostring)" => -ERR Library 'a' already exists
        FUNCTION LOAD "#!lua name=b\nredis.register_function('add', tostring)" => -ERR Function add already exists
        FUNCTION LOAD "#!lua name=b\nredis.register_function{function_name='one', callback=function() return 1 end, flags={'no-writes'}, description='d'}" => 'b'
        FCALL_RO one 0 => 1
        FUNCTION LIST LIBRARYNAME B* => [['library_name' 'b' 'engine' 'LUA' 'functions' [['name' 'one' 'description' 'd' 'flags' [no-writes]]]]]
        FUNCTION LOAD REPLACE "#!lua name=a\nredis.register_function('two', function() return 2 end)" => 'a'
        FCALL add 1 k 5 => -ERR Function not found
        FLUSHALL => OK
        FUNCTION STATS => ['running_script' nil 'engines' ['LUA' ['libraries_count' 2 'functions_count' 2]]]
        FUNCTION DELETE b => OK
        FUNCTION DELETE b => -ERR Library not found
        FCALL two 0 => 2
        FUNCTION FLUSH => OK
        FUNCTION LIST WITHCODE => []
        "##,
    );
}

#[test]
fn a_dump_of_libraries_is_restored_whole_or_not_at_all() {
    let load = |node: &mut Node, name: &str, function: &str| {
        let code =
            format!("#!lua name={name}\nredis.register_function('{function}', function() return 1 end)");
        node.call(&[b"FUNCTION", b"LOAD", code.as_bytes()]);
    };
    let (mut source, mut target) = (Node::new(), Node::new());
    load(&mut source, "a", "f");
    load(&mut source, "b", "g");
    load(&mut target, "b", "old");
    load(&mut target, "c", "h");
    let payload = source.run("FUNCTION DUMP").as_bytes().unwrap().to_vec();
    let restore = |node: &mut Node, payload: &[u8], policy: &str| {
        show(&node.call(&[b"FUNCTION", b"RESTORE", payload, policy.as_bytes()]))
    };
    assert_eq!(
        restore(&mut target, &payload[1..], "FLUSH"),
        "-ERR DUMP payload version or checksum are wrong"
    );
    assert_eq!(restore(&mut target, &payload, "APPEND"), "-ERR Library b already exists");
    target.check("FCALL f 0 => -ERR Function not found");
    assert_eq!(restore(&mut target, &payload, "REPLACE"), "OK");
    target.check("FCALL g 0 => 1\nFCALL h 0 => 1\nFCALL old 0 => -ERR Function not found");
    assert_eq!(restore(&mut target, &payload, "FLUSH"), "OK");
    assert_eq!(target.run("FUNCTION LIST WITHCODE"), source.run("FUNCTION LIST WITHCODE"));
}

#[test]
fn bad_libraries_are_refused() {
    check(
        r##"
        FUNCTION LOAD return => -ERR Missing library metadata
        FUNCTION LOAD "#!lua\n" => -ERR Library name was not given
        FUNCTION LOAD "#!js name=a\n" => -ERR Engine 'js' not found
        FUNCTION LOAD "#!lua name=a-b\n" => -ERR Library names can only contain letters...
        FUNCTION LOAD "#!lua name=a\n" => -ERR No functions registered
        FUNCTION LOAD "#!lua name=a\n+" => -ERR Error compiling function: user_function:2: unexpected symbol near '+'
        FUNCTION LOAD "#!lua name=a\nredis.call('PING')" => -ERR Error registering functions...
        FUNCTION LOAD "#!lua name=a\nwhile true do end" => -ERR FUNCTION LOAD timeout
        FUNCTION LOAD NOW "#!lua name=a\n" => -ERR Unknown option given: NOW
        FUNCTION LIST => []
        "##,
    );
}

#[test]
fn code_has_a_limit_on_its_size() {
    let reply = Node::new().call(&[b"SCRIPT", b"LOAD", &vec![b' '; (1 << 20) + 1]]);
    assert_eq!(reply, Value::Error("ERR the code exceeds 1048576 bytes".into()));
}
