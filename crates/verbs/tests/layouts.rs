//! Has the C compiler confirm the declarations in `sys.rs` against the headers of rdma-core.

#[path = "../src/sys.rs"]
#[allow(dead_code)]
mod sys;

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use sys::*;

/// Pairs of a C expression and the value that Rust has for it.
macro_rules! facts {
    (constants $($name:ident)*) => { vec![$((stringify!($name).to_owned(), $name as usize)),*] };
    (sizes $($name:ident)*) => { vec![$((format!("sizeof(struct {})", stringify!($name)), size_of::<$name>())),*] };
    ($name:ident: $($field:ident $(in $path:literal)?),*) => {
        vec![$((
            format!("offsetof(struct {}, {}{})", stringify!($name), concat!($($path, ".")?), stringify!($field)),
            offset_of!($name, $field),
        )),*]
    };
}

#[test]
#[ignore = "needs the lab"]
fn the_declarations_match_the_c_headers() {
    let facts = [
        facts!(constants IBV_ACCESS_LOCAL_WRITE IBV_QPT_RC IBV_SEND_SIGNALED IBV_SEND_INLINE IBV_WC_SUCCESS
            IBV_WC_WR_FLUSH_ERR IBV_WR_RDMA_WRITE IBV_WR_SEND IBV_WR_RDMA_READ IBV_WR_SEND_WITH_INV
            RDMA_CM_EVENT_ADDR_RESOLVED RDMA_CM_EVENT_ROUTE_RESOLVED RDMA_CM_EVENT_CONNECT_REQUEST
            RDMA_CM_EVENT_REJECTED RDMA_CM_EVENT_ESTABLISHED RDMA_CM_EVENT_DISCONNECTED
            RDMA_CM_EVENT_DEVICE_REMOVAL RDMA_CM_EVENT_TIMEWAIT_EXIT RDMA_MAX_INIT_DEPTH RDMA_OPTION_ID
            RDMA_OPTION_ID_ACK_TIMEOUT RDMA_OPTION_ID_TOS RDMA_PS_TCP),
        facts!(sizes ibv_qp_init_attr ibv_sge ibv_send_wr ibv_recv_wr ibv_wc rdma_conn_param),
        facts!(ibv_context: device, poll_cq in "ops", req_notify_cq in "ops", post_send in "ops", post_recv in "ops"),
        facts!(ibv_comp_channel: fd),
        facts!(ibv_port_attr: active_mtu),
        facts!(ibv_mr: lkey),
        facts!(ibv_qp_init_attr: qp_context, send_cq, recv_cq, srq, max_send_wr in "cap", max_recv_wr in "cap",
            max_send_sge in "cap", max_recv_sge in "cap", max_inline_data in "cap", qp_type, sq_sig_all),
        facts!(ibv_sge: addr, length, lkey),
        facts!(ibv_send_wr: wr_id, next, sg_list, num_sge, opcode, send_flags, invalidate_rkey,
            remote_addr in "wr.rdma", rkey in "wr.rdma"),
        facts!(ibv_recv_wr: wr_id, next, sg_list, num_sge),
        facts!(ibv_wc: wr_id, status, byte_len),
        facts!(rdma_event_channel: fd),
        facts!(rdma_cm_id: verbs, qp, src_storage in "route.addr", dst_storage in "route.addr"),
        facts!(rdma_conn_param: private_data, private_data_len, responder_resources, initiator_depth,
            flow_control, retry_count, rnr_retry_count, srq, qp_num),
        facts!(rdma_cm_event: id, event, status, param),
    ];
    let mut compiler = Command::new("cc");
    let mut compiler = compiler.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut source = compiler.stdin.take().unwrap();
    writeln!(source, "#include <stddef.h>\n#include <rdma/rdma_cma.h>").unwrap();
    for (expression, value) in facts.concat() {
        writeln!(source, "_Static_assert({expression} == {value}, \"{expression} is {value} in Rust\");")
            .unwrap();
    }
    drop(source);
    assert!(compiler.wait().unwrap().success());
}
