//! The editor files under `grammar/`, and the language server in a real editor.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Fixture, Ran, fixture, have};

/// Every quoted word of a `kw_` rule.
fn keywords() -> BTreeSet<&'static str> {
    let rules = include_str!("../../grammar/src/sbx.pest").lines().filter(|line| line.starts_with("kw_"));
    let words: BTreeSet<_> = rules.flat_map(|rule| rule.split('"').skip(1).step_by(2)).collect();
    assert!(words.contains("read") && words.contains("materialize"));
    words
}

/// A fixture with `grammar/vim` installed as the manual says.
fn with_vim_files(directory: &str) -> Fixture {
    let f = fixture();
    Ran::of(Command::new("cp").args(["-R", concat!(env!("CARGO_MANIFEST_DIR"), "/grammar/vim")]).arg(&f.root))
        .succeeds();
    f.host(&format!("mkdir -p {directory}; cp -R \"$ROOT\"/vim/* {directory}"));
    f
}

/// What Vim makes of each line: its runs of text, each with the standard group that colours it.
fn highlighted(text: &str) -> Vec<String> {
    let f = with_vim_files("~/.vim");
    f.write("a.sbx", text);
    f.write(
        "runs.vim",
        r#"
        syntax on
        filetype plugin on
        edit a.sbx
        let s:lines = []
        for s:row in range(1, line('$'))
          let [s:out, s:last] = ['', '']
          for s:column in range(1, len(getline(s:row)))
            let s:group = synIDattr(synIDtrans(synID(s:row, s:column, 1)), 'name')
            if s:group !=# s:last
              let s:out .= (empty(s:last) ? '' : '>') . (empty(s:group) ? '' : '<' . s:group . ' ')
            endif
            let [s:out, s:last] = [s:out . getline(s:row)[s:column - 1], s:group]
          endfor
          call add(s:lines, s:out . (empty(s:last) ? '' : '>'))
        endfor
        call writefile(s:lines, 'runs')
        execute &commentstring ==# '# %s' ? 'quit' : 'cquit'
        "#,
    );
    Ran::of(f.program("vim").args(["-Nes", "-u", "NORC", "-i", "NONE", "-S", "runs.vim"])).succeeds();
    f.host("cat runs").stdout.lines().map(Into::into).collect()
}

#[test]
fn vim_highlights_a_profile() {
    if !have("vim") {
        return;
    }
    let lines = [
        (r#"use "a#b" # read "c""#, r#"<PreProc use> <Constant "a#b"> <Comment # read "c">"#),
        (
            "let files = env time or",
            "<Statement let> <Identifier files> = <Statement env> <Identifier time> <Statement or>",
        ),
        ("env set read", "<Statement env> <Statement set> <Identifier read>"),
        (
            r#"read "${a}/\"\q\${b}" sealed"#,
            r#"<Statement read> <Constant "><Identifier ${a}><Constant /><Special \"><Error \q><Special \$><Constant {b}"> <Type sealed>"#,
        ),
        (r#"deny "unclosed"#, r#"<Statement deny> <Constant "unclosed>"#),
        ("listen 80, reader", "<Statement listen> <Constant 80>, reader"),
    ];
    assert_eq!(highlighted(&lines.map(|(source, _)| source).join("\n")), lines.map(|(_, runs)| runs));
}

#[test]
fn vim_highlights_every_keyword() {
    if !have("vim") {
        return;
    }
    let words = Vec::from_iter(keywords());
    let lines = highlighted(&words.join("\n"));
    assert_eq!(lines.len(), words.len());
    for (word, line) in words.iter().zip(lines) {
        assert!(line.starts_with('<') && line.ends_with(&format!(" {word}>")), "{line}");
    }
}

#[test]
fn the_textmate_grammar_lists_exactly_the_keywords() {
    let grammar: Value = serde_json::from_str(include_str!("../../grammar/textmate/sbx.tmLanguage.json")).unwrap();
    let patterns = grammar["patterns"].as_array().unwrap().iter().filter(|pattern| pattern["name"].is_string());
    let lists = patterns.filter_map(|pattern| pattern["match"].as_str()?.strip_prefix(r"\b(")?.strip_suffix(r")\b"));
    assert_eq!(lists.flat_map(|list| list.split('|')).collect::<BTreeSet<_>>(), keywords());

    let package: Value = serde_json::from_str(include_str!("../../grammar/textmate/package.json")).unwrap();
    assert_eq!(package["contributes"]["grammars"][0]["scopeName"], grammar["scopeName"]);
}

#[test]
fn neovim_gets_diagnostics_hover_definitions_completion_and_formatting() {
    if !have("nvim") {
        return;
    }
    let mut f = with_vim_files("~/.config/nvim");
    let manual = include_str!("../../docs/editors.md");
    f.write("../.config/nvim/init.lua", manual.split("```lua\n").nth(1).unwrap().split("```").next().unwrap());
    f.write("é b.sbx", "use   \"std/system\"\r\nread \"😀\", \"${nope}\"\r\n");
    f.write(
        "drive.lua",
        r#"
        local seen = {}
        local function ask(method, line, character)
          local params = { textDocument = { uri = vim.uri_from_bufnr(0) }, position = { line = line, character = character } }
          return select(2, next(vim.lsp.buf_request_sync(0, "textDocument/" .. method, params, 60000))).result
        end
        local function until_diagnostics(count)
          assert(vim.wait(60000, function() return #vim.diagnostic.get(0) == count end, 10))
        end
        local _, failure = pcall(function()
          until_diagnostics(1)
          local found = vim.diagnostic.get(0)[1]
          seen.underlined = vim.fn.getline(found.lnum + 1):sub(found.col + 1, found.end_col)
          vim.fn.setline(2, 'write"."')
          until_diagnostics(0)
          seen.hover = ask("hover", 1, 6).contents.value
          seen.completion = #ask("completion", 1, 0)
          vim.lsp.util.apply_text_edits(ask("formatting", 0, 0), vim.api.nvim_get_current_buf(), "utf-16")
          seen.formatted = vim.fn.getline(1, "$")
          seen.definition = vim.fn.readfile(vim.uri_to_fname(ask("definition", 0, 6)[1].uri))[1]
        end)
        seen.failure = failure
        vim.fn.writefile({ vim.fn.json_encode(seen) }, "seen.json")
        vim.cmd("qall!")
        "#,
    );
    let (path, temporary) = (format!("{}:{}", f.root.display(), crate::support::PATH), f.home.clone());
    f.env("PATH", path).env("TMPDIR", temporary).env("LANG", "C.UTF-8");
    Ran::of(f.program("nvim").args(["--headless", "-n", "é b.sbx", "-c", "luafile drive.lua", "-c", "cquit"]))
        .succeeds();
    let seen = f.host("cat seen.json").json();
    assert_eq!((&seen["failure"], &seen["underlined"]), (&Value::Null, &json!("${nope}")), "{seen}");
    assert!(seen["hover"].as_str().unwrap().contains("write `.`: allowed"), "{seen}");
    assert!(seen["completion"].as_u64().unwrap() > 10, "{seen}");
    assert_eq!(seen["formatted"], json!(["use \"std/system\"", "write \".\""]));
    assert_eq!(seen["definition"], f.sbxc(["show", "std/system"]).stdout.lines().next().unwrap());
}
