// The shapes that the API answers with. /api/openapi.json describes each field.

/**
 * @typedef {object} NodeStatus
 * @property {string} name
 * @property {string} id
 * @property {string} addr
 * @property {string} http_addr
 * @property {string} site
 * @property {"voter" | "observer" | "router"} role
 * @property {boolean} up
 * @property {number | null} newest_version
 * @property {"tcp" | "rdma" | "none"} transport
 * @property {boolean} disk_full
 * @property {number[]} damaged_groups
 * @property {boolean} replaces_damaged
 * @property {number | null} stale_ms
 * @property {boolean} wrong_clock
 * @property {{ busy_percent: number }[]} workers
 */

/**
 * @typedef {object} Group
 * @property {number} id
 * @property {string | null} leader
 * @property {number} term
 * @property {string[]} voters
 * @property {string[]} observers
 * @property {Record<string, number>} lag
 * @property {number | null} keys
 * @property {number} points
 */

/**
 * @typedef {object} Status
 * @property {string} node
 * @property {string | null} cluster
 * @property {string | null} waits_for
 * @property {number} version
 * @property {number | null} cluster_version
 * @property {number | null} available_version
 * @property {NodeStatus[]} nodes
 * @property {Group[]} groups
 * @property {Group | null} control
 * @property {{ point: number, group: number }[]} ring
 * @property {{ version: number, description: string, percent: number | null }[]} work
 * @property {string[]} warnings
 * @property {number} replicas
 */

/**
 * @typedef {object} Sample
 * @property {number} at_ms
 * @property {number} commands_per_second
 * @property {number | null} p50_us
 * @property {number | null} p99_us
 * @property {number} connections
 */

/**
 * @typedef {object} Entry
 * @property {string} key
 * @property {string} key_base64
 * @property {number} key_bytes
 * @property {string | null} type
 * @property {number | null} ttl_ms
 * @property {number | null} length
 * @property {number | null} value_bytes
 * @property {string | null} preview_base64
 * @property {string | null} digest
 */

/**
 * @typedef {object} Volume
 * @property {string} name
 * @property {number} bytes
 * @property {string} nqn
 * @property {"ready" | "restoring"} state
 * @property {boolean} auth
 * @property {number} controllers
 */

/** @typedef {Volume & { paths: { transport: string, connect: string }[] }} VolumeAccess */
/** @typedef {string | { base64: string, bytes?: number }} Data */

/**
 * Its type says which of the parts it has.
 * @typedef {object} Element
 * @property {string} type
 * @property {Data} [field]
 * @property {Data} [value]
 * @property {Data} [member]
 * @property {number} [index]
 * @property {string} [score]
 * @property {string} [id]
 * @property {{ field: Data, value: Data }[]} [fields]
 */

/**
 * @typedef {object} ElementPage
 * @property {string} type
 * @property {number} length
 * @property {number | null} ttl_ms
 * @property {Element[]} elements
 * @property {string | null} cursor
 * @property {ConsumerGroup[]} [groups] Added by the console, as is the next.
 * @property {boolean} [isGone]
 */

/**
 * @typedef {object} ConsumerGroup
 * @property {Data} name
 * @property {string} last_delivered_id
 * @property {number} consumers
 * @property {number} pending
 * @property {number | null} lag
 */

/** @typedef {{ events: { at_ms: number, tone: string, text: string }[], samples: Sample[] }} Activity */
/** @typedef {{ keys: Entry[], cursor: number | null, progress: number }} KeyPage */
/** @typedef {{ point: number, slot: number, group: number, leader: string | null }} Landing */

// The console's own shapes.

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */

/**
 * What is known of the cluster. While the link is lost, `status` is the last one that came.
 * @typedef {object} View
 * @property {"connecting" | "live" | "locked" | "lost"} link
 * @property {string} [cause] Why the link is lost.
 * @property {Status} [status]
 * @property {Activity} activity
 * @property {string} [user] Who is signed in, if anyone had to.
 */

/**
 * @typedef {object} Page
 * @property {HTMLElement} element
 * @property {HTMLElement} [firstFocus]
 * @property {(status: Status, activity: Activity) => void} [update]
 * @property {() => void} [close]
 */

export {};
