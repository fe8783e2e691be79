//! The `scenario` attribute. Use it through `coppice-sandbox`, which documents it.

use proc_macro::{TokenStream, TokenTree};

const USAGE: &str = "write #[scenario(memory)], #[scenario(real)] or #[scenario(memory, real)] on an async function";

#[allow(missing_docs, reason = "the documentation is on the re-export, where its example can compile")]
#[proc_macro_attribute]
pub fn scenario(apis: TokenStream, mut function: TokenStream) -> TokenStream {
    let tests = tests(apis, function.clone()).unwrap_or_else(|| format!("compile_error!({USAGE:?});"));
    function.extend(tests.parse::<TokenStream>());
    function
}

/// A module with the function's name, which has a test for each API.
fn tests(apis: TokenStream, function: TokenStream) -> Option<String> {
    let name = function.into_iter().skip_while(|token| token.to_string() != "fn").nth(1)?;
    let tests: String = split(apis).iter().map(|api| test(&name, api)).collect::<Option<_>>()?;
    (!tests.is_empty()).then(|| format!("mod {name} {{ {tests} }}"))
}

/// Each option becomes a call of the method of that name.
fn test(function: &TokenTree, api: &[TokenTree]) -> Option<String> {
    let (api, options) = match api {
        [api] => (api, Vec::new()),
        [api, TokenTree::Group(options)] => (api, split(options.stream())),
        _ => return None,
    };
    let (mut calls, mut attributes) = (String::new(), "#[test]".to_owned());
    for option in options {
        let name = option.first()?.to_string();
        let value = option.into_iter().skip(2).collect::<TokenStream>().to_string();
        if name == "needs" {
            attributes += &format!("#[ignore = \"needs {}\"]", value.trim_matches('"'));
        }
        calls += &format!(".{name}({value})");
    }
    let run = format!("::coppice_sandbox::Scenario::{api}(){calls}.run(super::{function})");
    Some(format!("{attributes} fn {api}() -> ::std::process::ExitCode {{ {run} }}"))
}

fn split(list: TokenStream) -> Vec<Vec<TokenTree>> {
    let tokens: Vec<_> = list.into_iter().collect();
    let items = tokens.split(|token| matches!(token, TokenTree::Punct(mark) if *mark == ','));
    items.filter(|item| !item.is_empty()).map(<[_]>::to_vec).collect()
}
