//! The subcommands of `ACL` that change nothing.

use resp::Writer;

use crate::acl::category::Category;
use crate::acl::hex;
use crate::failure::{Checked, Refusal, excerpt};
use crate::parse::{self, Args};
use crate::{Context, table};

pub(crate) fn whoami(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.bulk(context.connection.user.name());
    Ok(())
}

pub(crate) fn users(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    write_all(context.server.users().iter().map(|user| user.name()), out);
    Ok(())
}

pub(crate) fn list(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    write_all(context.server.users().iter().map(|user| user.describe(context.server.password())), out);
    Ok(())
}

pub(crate) fn getuser(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let configured = context.server.password();
    let Some(user) = context.server.users().get(args[2]) else {
        out.null();
        return Ok(());
    };
    let flags = user.flags(configured);
    out.map(6);
    out.bulk("flags");
    out.set(flags.len());
    flags.into_iter().for_each(|flag| out.bulk(flag));
    out.bulk("passwords");
    write_all(user.passwords(configured).unwrap_or_default().iter().map(|hash| hash.to_hex()), out);
    for (field, rules) in [
        ("commands", user.describe_commands()),
        ("keys", user.describe_keys()),
        ("channels", user.describe_channels()),
    ] {
        out.bulk(field);
        out.bulk(rules);
    }
    out.bulk("selectors");
    out.array(0);
    Ok(())
}

pub(crate) fn cat(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    match optional_argument(args)? {
        None => write_all(Category::all().map(Category::name), out),
        Some(name) => {
            let category =
                Category::named(name).ok_or_else(|| format!("ERR Unknown category '{}'", excerpt(name)))?;
            let members: Vec<_> = super::introspection::existing(context, table::with_subcommands())
                .filter(|command| category.contains(command))
                .collect();
            write_all(members.into_iter().map(|command| command.name), out);
        }
    }
    Ok(())
}

pub(crate) fn genpass(_: &mut Context, args: Args, out: &mut Writer) -> Checked {
    const OUT_OF_RANGE: Refusal = Refusal::new(
        "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
    );
    let bits @ 1..=4096 = optional_argument(args)?.map_or(Ok(256), parse::integer)? else {
        return Err(OUT_OF_RANGE);
    };
    let mut secret = vec![0; (bits as usize).div_ceil(8)];
    // The server's own random numbers are seeded, and so can be predicted.
    getrandom::fill(&mut secret).map_err(|error| format!("ERR {error}"))?;
    out.bulk(&hex(&secret)[..(bits as usize).div_ceil(4)]);
    Ok(())
}

pub(crate) fn dryrun(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let (user, request) = (context.server.users().get(args[2]), &args[3..]);
    let user = user.ok_or_else(|| format!("ERR User '{}' not found", excerpt(args[2])))?;
    table::find(request[0]).ok_or_else(|| format!("ERR Command '{}' not found", excerpt(request[0])))?;
    match user.check(crate::resolve(request)?, request) {
        Ok(()) => out.ok(),
        Err(denial) => out.bulk(denial.detailed(user)),
    }
    Ok(())
}

/// The one argument that a subcommand may have.
pub(super) fn optional_argument<'a>(args: Args<'a>) -> Checked<Option<&'a [u8]>> {
    if args.len() > 3 {
        let (subcommand, command) = (excerpt(args[1]), excerpt(args[0]).to_uppercase());
        let text = format!("unknown subcommand or wrong number of arguments for '{subcommand}'");
        return Err(format!("ERR {text}. Try {command} HELP.").into());
    }
    Ok(args.get(2).copied())
}

fn write_all(texts: impl ExactSizeIterator<Item = impl AsRef<[u8]>>, out: &mut Writer) {
    out.array(texts.len());
    texts.for_each(|text| out.bulk(text));
}
