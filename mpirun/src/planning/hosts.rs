//! Host names, and the lists of them that users and schedulers write.

use std::net::{IpAddr, Ipv6Addr};

use super::{MAX_RANKS, Result, count, excerpt};

/// One mention of a host: a line of a hostfile, or an item of a list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mention {
    pub name: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub slots: Option<u32>,
    pub max_slots: Option<u32>,
}

impl Mention {
    pub fn new(name: &str, slots: u32) -> Self {
        Self { name: name.into(), slots: Some(slots), ..Self::default() }
    }
}

/// Whether two names agree, but for letter case and a domain that only one of them has.
pub fn same_host(one: &str, other: &str) -> bool {
    let is_short_for = |short: &str, full: &str| {
        full.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
            && full.parse::<IpAddr>().is_err()
    };
    one.eq_ignore_ascii_case(other) || is_short_for(one, other) || is_short_for(other, one)
}

/// Reads `a,user@b:4,[::1]:2,node[01-16]:8`.
pub fn parse_list(list: &str) -> Result<Vec<Mention>> {
    let mut depth = 0;
    let separates = |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0 && (c == ',' || c.is_whitespace())
    };
    let mut mentions = Vec::new();
    for item in list.split(separates).filter(|item| !item.is_empty()) {
        let (user, rest) = item.split_once('@').map_or((None, item), |(u, rest)| (Some(u), rest));
        let (pattern, slots) = split_slots(rest)?;
        let user = user.map(user_name).transpose()?;
        let slots = slots.filter(|&slots| slots != "*").map(count).transpose();
        let slots = slots.map_err(|cause| format!("slots of {}: {cause}", excerpt(pattern)))?;
        for name in expand(pattern, MAX_RANKS as usize - mentions.len())? {
            check_name(&name)?;
            mentions.push(Mention { name, user: user.clone(), slots, ..Mention::default() });
        }
    }
    if mentions.is_empty() { Err("it names no host".into()) } else { Ok(mentions) }
}

fn is_ipv6(name: &str) -> bool {
    let (address, zone) = name.split_once('%').unwrap_or((name, "0"));
    address.parse::<Ipv6Addr>().is_ok() && is_word(zone)
}

fn split_slots(item: &str) -> Result<(&str, Option<&str>)> {
    if let Some((address, rest)) = item.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        return match rest.strip_prefix(':') {
            slots if is_ipv6(address) && (slots.is_some() || rest.is_empty()) => {
                Ok((address, slots))
            }
            _ => Err(format!("{} is not an IPv6 address such as [fd00::1]:4", excerpt(item))),
        };
    }
    let split = item.split_once(':').filter(|_| !is_ipv6(item));
    Ok(split.map_or((item, None), |(name, slots)| (name, Some(slots))))
}

/// Names go to ssh and to shells, so none may look like an option or hold punctuation.
fn is_word(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn check_name(name: &str) -> Result<()> {
    let numeric = name.chars().all(|c| c.is_ascii_digit() || c == '.');
    if is_ipv6(name) || name.parse::<IpAddr>().is_ok() || (is_word(name) && !numeric) {
        return Ok(());
    }
    Err(format!("{} is not a host name or address", excerpt(name)))
}

pub fn user_name(text: &str) -> Result<String> {
    is_word(text)
        .then(|| text.into())
        .ok_or_else(|| format!("{} is not a user name", excerpt(text)))
}

/// Expands Slurm's ranges, as in `rack[1-2]-node[01-03,07]`, into at most `room` names.
fn expand(pattern: &str, room: usize) -> Result<Vec<String>> {
    let malformed = || format!("{} is not a range of hosts such as node[01-16]", excerpt(pattern));
    let too_many = || format!("it names more than {MAX_RANKS} hosts");
    if pattern.contains('[')
        && pattern.split(['[', ']']).step_by(2).map(str::len).sum::<usize>() > 253
    {
        return Err(malformed());
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((stem, bracketed)) = rest.split_once('[') {
        let ranges;
        (ranges, rest) = bracketed.split_once(']').ok_or_else(malformed)?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, first, last) = match (first.parse::<u32>(), last.parse::<u32>()) {
                (Ok(from), Ok(to)) if from <= to && first.len() <= 10 => (first.len(), from, to),
                _ => return Err(malformed()),
            };
            if (numbers.len() + (last - first) as usize + 1) * names.len() > room {
                return Err(too_many());
            }
            numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
        }
        let extend = |name: &String| numbers.iter().map(|n| format!("{name}{stem}{n}")).collect();
        names = names.iter().flat_map::<Vec<_>, _>(extend).collect();
        if names[0].len() > 253 {
            return Err(malformed());
        }
    }
    if names.len() > room {
        return Err(too_many());
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spell(list: &str) -> String {
        let spell = |m: &Mention| format!("{}={}", m.name, m.slots.unwrap_or(0));
        parse_list(list).unwrap().iter().map(spell).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn lists_hold_slots_addresses_and_ranges() {
        assert_eq!(spell("a, me@b:4,10.0.0.1:2,"), "a=0 b=4 10.0.0.1=2");
        assert_eq!(spell("fd00::1,[fd00::2]:3"), "fd00::1=0 fd00::2=3");
        assert_eq!(
            spell("r[1-2]n[09-10]x,m[3,5]:2"),
            "r1n09x=0 r1n10x=0 r2n09x=0 r2n10x=0 m3=2 m5=2"
        );
    }

    #[test]
    fn what_a_shell_or_ssh_could_misread_is_refused() {
        for bad in ["-oProxyCommand=x", "a;b", "$(a)", "-x@a", "a,2", "a:x", "a[2-1]", "a[1", ","] {
            assert!(parse_list(bad).is_err(), "{bad}");
        }
        assert!(parse_list("n[0-4000000000]").unwrap_err().contains("more than"));
    }

    #[test]
    fn only_a_missing_domain_is_overlooked() {
        assert!(same_host("Node1", "node1.example.org"));
        assert!(!same_host("node1.a.org", "node1.b.org") && !same_host("node1", "node10"));
    }
}
