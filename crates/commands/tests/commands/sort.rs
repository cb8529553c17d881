use crate::support::check;

#[test]
fn patterns_weigh_and_fetch() {
    check(
        "RPUSH ids 3 1 2 10 => 4
        SORT ids => ['1' '2' '3' '10']
        SORT ids ALPHA DESC LIMIT 1 2 => ['2' '10']
        SORT ids BY nosort DESC LIMIT 1 2 => ['2' '1']
        MSET w1 5 w2 -1 w3 5 => OK
        HSET o2 name two => 1
        SORT_RO ids BY w* GET # GET o*->name LIMIT 0 2 => ['2' 'two' '10' nil]
        SORT ids BY w* GET o*->name STORE names => 4
        LRANGE names 0 -1 => ['two' '' '' '']
        SORT names STORE ids => -ERR One or more scores can't be converted into double
        LLEN ids => 4
        SORT missing STORE ids => 0
        EXISTS ids => 0",
    );
}

#[test]
fn patterns_and_targets_obey_a_users_keys() {
    check(
        "RPUSH mine 1 => 1
        ACL SETUSER u on nopass ~mine* +@all => OK
        AUTH u x => OK
        SORT mine BY nosort GET # STORE mine2 => 1
        SORT mine GET secret* => -NOPERM ...
        SORT_RO mine LIMIT 0 1 BY secret* => -NOPERM ...
        SORT mine STORE mine2 STORE secret => -NOPERM ...
        SORT mine GET store STORE secret => -NOPERM ...",
    );
}
