//! How our Lua differs from 5.1.5.

/// A file, a text that it holds once, and what replaces that.
type Edit = (&'static str, &'static str, &'static str);

pub const EDITS: [&[Edit]; 5] = [WHOLE_HASH, LINEAR_JUMP_LISTS, OWED_WORK, CHARGES, MEMORY_ERROR];

/// Lua hashes about 32 bytes of a string, so long ones that differ only in an id all collide.
/// Shorter ones keep their hash, and with it the order that `pairs` has in Redis.
const WHOLE_HASH: &[Edit] = &[
    ("lstring.c", "size_t step = (l>>5)+1;", "unsigned long long wide = l, word;"),
    (
        "lstring.c",
        "for (l1=l; l1>=step; l1-=step)",
        "for (l1=l; l1>=32; l1-=8) {
           memcpy(&word, str+l1-8, 8);
           wide = (wide ^ word) * 0x9e3779b97f4a7c15ULL;
           wide ^= wide >> 32;
         }
         luaE_charge(L, l/16);
         for (h = cast(unsigned int, wide); l1>=1; l1--)",
    ),
    (
        "lstring.c",
        "if (ts->tsv.len == l && (memcmp(",
        "if (ts->tsv.hash == h && ts->tsv.len == l && (luaE_charge(L, l/64), memcmp(",
    ),
];

/// The compiler joins two lists of jumps by walking the first, which is quadratic for `a or a or ...`.
/// Their order means nothing, so the shorter goes first. A single jump stays first, as `luaK_jump` needs.
const LINEAR_JUMP_LISTS: &[Edit] = &[(
    "lcode.c",
    "while ((next = getjump(fs, list)) != NO_JUMP)  /* find last element */\n      list = next;",
    "int other = l2;
     while ((next = getjump(fs, list)) != NO_JUMP) {
       if (getjump(fs, other) == NO_JUMP) {
         fixjump(fs, other, *l1);
         *l1 = l2;
         return;
       }
       luaE_charge(fs->L, 1);
       other = getjump(fs, other);
       list = next;
     }",
)];

/// `luaE_charge` notes work, in instructions. The count hook is called once more for each period that is owed,
/// and before the next instruction if that is much. Setting the hook cancels the debt.
const OWED_WORK: &[Edit] = &[
    ("lstate.h", "lu_mem totalbytes;", "lu_mem owed; lu_mem totalbytes;"),
    (
        "lstate.h",
        "#define G(L)",
        "#define luaE_charge(L,work) ((void)((G(L)->owed += (work)) >= 2000 && (L->hookcount = 1)))
         #define G(L)",
    ),
    ("lstate.c", "g->gcdept = 0;", "g->gcdept = 0; g->owed = 0;"),
    ("ldebug.c", "L->hook = func;", "L->hook = func; G(L)->owed = 0;"),
    (
        "lvm.c",
        "luaD_callhook(L, LUA_HOOKCOUNT, -1);",
        "luaD_callhook(L, LUA_HOOKCOUNT, -1);
         while (L->allowhook && G(L)->owed >= cast(lu_mem, L->basehookcount)) {
           G(L)->owed -= L->basehookcount;
           luaD_callhook(L, LUA_HOOKCOUNT, -1);
         }",
    ),
];

/// The instructions whose cost grows with their operands. Making a string is charged where it is hashed.
const CHARGES: &[Edit] = &[
    // In the C locale this is Lua's order, without a call of `strcoll` for each zero byte.
    (
        "lvm.c",
        "int luaV_lessthan (",
        "static int compare (lua_State *L, const TString *l, const TString *r) {
           size_t ll = l->tsv.len, lr = r->tsv.len, common = ll < lr ? ll : lr;
           int order = memcmp(getstr(l), getstr(r), common);
           luaE_charge(L, common/64);
           return order != 0 ? order : (ll > lr) - (ll < lr);
         }
         int luaV_lessthan (",
    ),
    ("lvm.c", "l_strcmp(rawtsvalue(l), rawtsvalue(r)) < 0", "compare(L, rawtsvalue(l), rawtsvalue(r)) < 0"),
    ("lvm.c", "l_strcmp(rawtsvalue(l), rawtsvalue(r)) <= 0", "compare(L, rawtsvalue(l), rawtsvalue(r)) <= 0"),
    // Every caller has an `L`.
    (
        "lvm.h",
        "LUAI_FUNC const TValue *luaV_tonumber (const TValue *obj, TValue *n);",
        "LUAI_FUNC const TValue *luaV_tonumber (lua_State *L, const TValue *obj, TValue *n);
         #define luaV_tonumber(o,n) luaV_tonumber(L,o,n)",
    ),
    (
        "lvm.c",
        "*luaV_tonumber (const TValue *obj, TValue *n) {",
        "*(luaV_tonumber) (lua_State *L, const TValue *obj, TValue *n) {
           if (ttisstring(obj)) luaE_charge(L, tsvalue(obj)->len/4);",
    ),
    ("lvm.c", "Protect(luaD_checkstack(L, n));", "Protect(luaD_checkstack(L, n)); luaE_charge(L, n/2);"),
    // `next` passes over empty slots.
    (
        "ltable.c",
        "try first array part */\n    if (!ttisnil(&t->array[i])) {",
        "try first array part */\n    luaE_charge(L, i%4 == 0);\n    if (!ttisnil(&t->array[i])) {",
    ),
    (
        "ltable.c",
        "then hash part */\n    if (!ttisnil(gval(gnode(t, i)))) {",
        "then hash part */\n    luaE_charge(L, i%2);\n    if (!ttisnil(gval(gnode(t, i)))) {",
    ),
    (
        "ltable.c",
        "nasize = numusearray(t, nums);",
        "luaE_charge(L, t->sizearray/4 + 4*sizenode(t)); nasize = numusearray(t, nums);",
    ),
];

/// A script might well raise "not enough memory" itself. `state.rs` has the same text.
const MEMORY_ERROR: &[Edit] = &[("lmem.h", "\"not enough memory\"", "\"Lua's allocator is at its limit\"")];
