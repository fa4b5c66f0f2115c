//! `#[main]` and `#[test]`: a function that takes the world becomes one that starts its ranks.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

use crate::tokens::{Refusal, fill, find, is, items, split_attributes};

const MAIN_USAGE: &str = "write #[candor_mpi::main] or #[candor_mpi::main(ranks = 4)]";
const TEST_USAGE: &str = "write #[candor_mpi::test(ranks = 3)], or (ranks = [1, 2, 5]) for several \
                          jobs; `timeout = SECONDS` may follow";
const DEFAULT_TIMEOUT: &str = "300";

pub fn main(arguments: TokenStream, item: TokenStream) -> Result<TokenStream, Refusal> {
    let [ranks] = values(arguments, ["ranks"], MAIN_USAGE)?;
    let ranks = ranks.unwrap_or_else(|| parse("::candor_mpi::internal::cpu_count()"));
    let function = Function::parse(item)?;
    Ok(fill(
        "$0 fn $1() {
            $2
            ::candor_mpi::run($3, $4)
        }",
        &[&function.attributes, &function.name, &function.definition, &ranks, &function.body],
    ))
}

pub fn test(arguments: TokenStream, item: TokenStream) -> Result<TokenStream, Refusal> {
    let [ranks, timeout] = values(arguments, ["ranks", "timeout"], TEST_USAGE)?;
    let ranks = ranks.ok_or(Refusal::at(None, TEST_USAGE))?;
    let timeout = timeout.unwrap_or_else(|| parse(DEFAULT_TIMEOUT));
    let function = Function::parse(item)?;
    Ok(fill(
        "#[::core::prelude::v1::test] $0 fn $1() {
            $2
            ::candor_mpi::internal::test((::core::module_path!(), ::core::stringify!($1)), $3, $4, $5)
        }",
        &[&function.attributes, &function.name, &function.definition, &ranks, &timeout, &function.body],
    ))
}

fn parse(text: &str) -> Vec<TokenTree> {
    fill(text, &[]).into_iter().collect()
}

/// The value of each name in a list of `name = value`.
fn values<const N: usize>(
    arguments: TokenStream,
    names: [&str; N],
    usage: &'static str,
) -> Result<[Option<Vec<TokenTree>>; N], Refusal> {
    let mut values = [const { None }; N];
    for item in items(&Vec::from_iter(arguments)) {
        let refusal = Refusal::at(item.first(), usage);
        let [name, equals, value @ ..] = item else { return Err(refusal) };
        match names.iter().position(|known| is(name, known)) {
            Some(at) if is(equals, "=") && !value.is_empty() && values[at].is_none() => {
                values[at] = Some(value.to_vec());
            }
            _ => return Err(refusal),
        }
    }
    Ok(values)
}

struct Function {
    attributes: Vec<TokenTree>,
    name: [TokenTree; 1],
    /// The user's function.
    definition: Vec<TokenTree>,
    /// The closure that calls it.
    body: Vec<TokenTree>,
}

impl Function {
    fn parse(item: TokenStream) -> Result<Self, Refusal> {
        let tokens = Vec::from_iter(item);
        let (attributes, rest) = split_attributes(&tokens);
        let (qualifiers, definition) = rest.split_at(find(rest, "fn").unwrap_or(rest.len()));
        if let word @ Some(_) = qualifiers.iter().find(|it| is(it, "unsafe")) {
            return Err(Refusal::at(word, "the function must not be `unsafe`"));
        }
        let (name, rest) = match definition {
            [_, name, rest @ ..] if has_parameter(rest) => ([name.clone()], rest),
            _ => {
                let usage = "this must be a function with one parameter, `world: &Communicator`";
                return Err(Refusal::at(definition.get(1), usage));
            }
        };
        let asynchrony = Vec::from_iter(qualifiers.iter().filter(|it| is(it, "async")).cloned());
        let (executor, attributes): (Vec<_>, Vec<_>) =
            attributes.chunks(2).partition(|it| !asynchrony.is_empty() && is_executor(&it[1]));
        // An executor's attribute allows `main` no parameter.
        let inner = if executor.is_empty() { name.to_vec() } else { parse("rank_main") };
        let definition = fill(
            "#[allow(unused_imports)] use ::candor_mpi::internal::{Try as _, Unnoted as _};
            $0 $1 fn $2 $3",
            &[&executor.concat(), &asynchrony, &inner, &note_lines(rest)],
        );
        let call = match executor.is_empty() && !asynchrony.is_empty() {
            true => "::candor_mpi::internal::block_on($0(world))",
            false => "$0(world)",
        };
        let body = format!("|world| ::candor_mpi::internal::Ending::outcome({call})");
        let body = fill(&body, &[&inner]).into_iter().collect();
        let definition = definition.into_iter().collect();
        Ok(Self { attributes: attributes.concat(), name, definition, body })
    }
}

fn has_parameter(signature: &[TokenTree]) -> bool {
    matches!(signature.first(), Some(TokenTree::Group(list)) if !list.stream().is_empty())
}

/// Such as `[tokio::main(flavor = "current_thread")]`.
fn is_executor(attribute: &TokenTree) -> bool {
    matches!(attribute, TokenTree::Group(it) if it.stream().into_iter().any(|word| is(&word, "main")))
}

/// Has each `?` note its line. What a macro or an attribute takes need not be Rust, and
/// an inner module lacks the traits. The `?` of a closure or an inner function does not leave this one,
/// and its error need not be one that can be displayed.
fn note_lines(tokens: &[TokenTree]) -> Vec<TokenTree> {
    let (mut noted, mut own_from) = (Vec::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        if at >= own_from {
            own_from = at + inner_function(&tokens[..at], &tokens[at..]).unwrap_or(0);
        }
        let before = |distance| at.checked_sub(distance).map(|at| &tokens[at]);
        let follows = |distance, text| before(distance).is_some_and(|token| is(token, text));
        match token {
            _ if at < own_from => {}
            TokenTree::Group(_)
                if follows(1, "!") && !starts_operand(&tokens[..at - 1])
                    || follows(1, "#")
                    || follows(2, "mod")
                    || follows(3, "macro_rules") => {}
            TokenTree::Group(group) if group.delimiter() != Delimiter::None => {
                let inner = note_lines(&Vec::from_iter(group.stream()));
                let mut copy = Group::new(group.delimiter(), inner.into_iter().collect());
                copy.set_span(group.span());
                noted.push(copy.into());
                continue;
            }
            // After other marks it is that of `?Sized`.
            _ if is(token, "?") && !follows(1, ":") && !follows(1, "+") && !follows(1, "impl") => {
                noted.extend(parse(".candor_tried().note()").into_iter().map(|mut added| {
                    added.set_span(token.span());
                    added
                }));
            }
            _ => {}
        }
        noted.push(token.clone());
    }
    noted
}

/// Whether a `!` or a `|` after these tokens begins an expression.
fn starts_operand(before: &[TokenTree]) -> bool {
    const KEYWORDS: [&str; 7] = ["if", "while", "match", "in", "return", "move", "async"];
    before.last().is_none_or(|last| match last {
        TokenTree::Punct(mark) => !matches!(mark.as_char(), '?' | '|'),
        word => KEYWORDS.iter().any(|keyword| is(word, keyword)),
    })
}

/// How many tokens belong to the closure, function or `async` block that `rest` starts with.
fn inner_function(before: &[TokenTree], rest: &[TokenTree]) -> Option<usize> {
    let is_block =
        |it: &TokenTree| matches!(it, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace);
    let is_function = is(&rest[0], "fn") && matches!(rest.get(1), Some(TokenTree::Ident(_)));
    if is_function || is(&rest[0], "async") && !rest.get(1).is_some_and(|it| is(it, "|")) {
        return rest.iter().position(is_block).map(|at| at + 1);
    }
    (is(&rest[0], "|") && starts_operand(before)).then_some(())?;
    let body = 2 + rest[1..].iter().position(|it| is(it, "|"))?;
    let end = match rest.get(body).is_some_and(|it| is(it, "-")) {
        true => rest[body..].iter().position(is_block).map(|at| at + 1),
        false => rest[body..].iter().position(|it| is(it, ",") || is(it, ";")),
    };
    Some(end.map_or(rest.len(), |end| body + end))
}
