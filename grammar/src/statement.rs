//! Builds one statement of the tree from the tokens that the grammar matched.

use std::iter::Peekable;

use pest::iterators::{FlatPairs, Pair};

use crate::ast::{
    Binding, CapKind, Kind, Mode, Modifier, Name, Number, Requests, Secret, ServiceKind, Span, Spanned, Statement, Str,
    Subject, System,
};
use crate::error::{ErrorKind, SyntaxError};
use crate::parse::Rule;
use crate::string::unquote;

/// `offset` is where the text that was parsed starts in the source.
pub(crate) fn build(pair: Pair<'_, Rule>, offset: usize, errors: &mut Vec<SyntaxError>) -> Option<Statement> {
    let span = (offset..offset + pair.as_str().trim_end().len()).into();
    let rule = pair.as_rule();
    let mut tokens =
        Tokens { pairs: pair.into_inner().flatten().peekable(), offset, modifiers: Vec::new(), errors: Vec::new() };
    let built = tokens.statement(rule, span);
    if tokens.errors.is_empty() && built.is_none() {
        let (message, help) = ("this statement was not understood", "this is a bug in sbxc");
        tokens.errors.push(SyntaxError::new(ErrorKind::Syntax, span, message, help));
    }
    let built = if tokens.errors.is_empty() { built } else { None };
    errors.append(&mut tokens.errors);
    built
}

struct Tokens<'a> {
    pairs: Peekable<FlatPairs<'a, Rule>>,
    offset: usize,
    modifiers: Vec<Spanned<Modifier>>,
    errors: Vec<SyntaxError>,
}

impl<'a> Tokens<'a> {
    fn statement(&mut self, rule: Rule, span: Span) -> Option<Statement> {
        let overrides = rule == Rule::overriding;
        let mut kind = if overrides || rule == Rule::expose {
            self.take(Rule::kw_override);
            let inner = self.pairs.next()?.as_rule();
            self.kind(inner)?
        } else {
            self.kind(rule)?
        };
        self.take_modifiers();
        let reason = self.string_after(Rule::kw_because);
        self.take_modifiers();
        if let Kind::Expose { because, .. } = &mut kind {
            because.clone_from(&reason);
        }
        let modifiers = std::mem::take(&mut self.modifiers);
        let overriding = if overrides { reason } else { None };
        Some(Statement { kind, modifiers, overriding, body: None, span })
    }

    fn kind(&mut self, rule: Rule) -> Option<Kind> {
        let keyword = self.pairs.next()?.as_rule();
        let cap = if keyword == Rule::kw_deny { CapKind::Deny } else { CapKind::Protect };
        Some(match rule {
            Rule::version => Kind::Version(self.number()?),
            Rule::import => Kind::Use(self.string()?),
            Rule::when if self.has(Rule::kw_linux) => Kind::When(System::Linux),
            Rule::when => Kind::When(System::Macos),
            Rule::param => Kind::Param { name: self.name()?, default: self.string_after(Rule::equals) },
            Rule::binding => Kind::Let { name: self.name()?, value: self.binding()? },
            Rule::grant => Kind::Grant { mode: mode(keyword), paths: self.list(), except: self.except() },
            Rule::scratch if self.has(Rule::kw_default) => Kind::DefaultScratch(self.list()),
            Rule::scratch => Kind::Scratch(self.list()),
            Rule::git if self.has(Rule::kw_settings) => Kind::GitSettings,
            Rule::git => Kind::Git {
                mode: mode(self.pairs.next()?.as_rule()),
                path: self.string()?,
                worktrees: self.has(Rule::kw_with) && self.has(Rule::kw_worktrees),
            },
            Rule::device => Kind::Device(self.list()),
            Rule::socket => Kind::Socket(self.list()),
            Rule::exposure => {
                let path = self.string()?;
                let refuse = self.pairs.nth(1)?.as_rule() == Rule::kw_refuse;
                Kind::Expose { path, refuse, because: None }
            }
            Rule::glob => Kind::Glob { kind: cap, patterns: self.second_list(), except: self.except() },
            Rule::cap => Kind::Cap { kind: cap, paths: self.list() },
            Rule::env_keep => Kind::EnvKeep(self.second_list()),
            Rule::env_drop => Kind::EnvDrop(self.second_list()),
            Rule::env_set => {
                let (only_default, name) = (self.pairs.next()?.as_rule() == Rule::kw_default, self.name()?);
                self.take(Rule::equals)?;
                let scratch =
                    self.take(Rule::kw_scratch).map(|word| Spanned { value: Vec::new(), span: self.span(&word) });
                Kind::EnvSet { only_default, name, in_scratch: scratch.is_some(), value: self.string().or(scratch)? }
            }
            Rule::connect if self.has(Rule::kw_any) => Kind::ConnectAny,
            Rule::connect => Kind::Connect(self.list()),
            Rule::deny_connect => Kind::DenyConnect(self.second_list()),
            Rule::request => Kind::Request(self.requests()),
            Rule::deny_request => {
                self.take(Rule::kw_request)?;
                Kind::DenyRequest(self.requests())
            }
            Rule::secret => Kind::Secret(Box::new(Secret {
                name: self.name()?,
                file: self.take(Rule::kw_from).and_then(|_| self.string_after(Rule::kw_file)),
                after: self.string_after(Rule::kw_after),
                hosts: self.second_list(),
            })),
            Rule::listen => Kind::Listen(self.separated(Self::number)),
            Rule::ask => match self.pairs.next()?.as_rule() {
                Rule::kw_connect => Kind::AskConnect(self.list()),
                other => Kind::AskPaths { mode: mode(other), paths: self.list() },
            },
            Rule::journal => Kind::Journal(self.list()),
            Rule::allow | Rule::limit => match self.pairs.next()?.as_rule() {
                Rule::kw_nesting => Kind::AllowNesting,
                Rule::kw_debugging => Kind::AllowDebugging,
                Rule::kw_keychain => Kind::AllowKeychain,
                Rule::kw_loopback => Kind::AllowLoopback,
                Rule::kw_mach if self.has(Rule::kw_register) => {
                    Kind::AllowService(ServiceKind::MachRegister, self.list())
                }
                Rule::kw_mach => Kind::AllowService(ServiceKind::Mach, self.list()),
                Rule::kw_shm if self.has(Rule::kw_read) => Kind::AllowService(ServiceKind::ShmRead, self.list()),
                Rule::kw_shm => Kind::AllowService(ServiceKind::Shm, self.list()),
                Rule::kw_time => Kind::LimitTime(self.string()?),
                Rule::kw_memory => Kind::LimitMemory(self.string()?),
                Rule::kw_scratch => Kind::LimitScratch(self.string()?),
                Rule::kw_cpu => Kind::LimitCpu(self.number()?),
                Rule::kw_files => Kind::LimitFiles(self.number()?),
                Rule::kw_processes => Kind::LimitProcesses(self.number()?),
                _ => return None,
            },
            Rule::expect => {
                let can = self.pairs.next()?.as_rule() == Rule::kw_can;
                let subject = match self.pairs.next()?.as_rule() {
                    Rule::kw_request => return Some(Kind::ExpectRequest { can, requests: self.requests() }),
                    Rule::kw_socket => Subject::Socket,
                    Rule::kw_connect => Subject::Connect,
                    Rule::kw_env => Subject::Env,
                    other => Subject::Path(mode(other)),
                };
                Kind::Expect { can, subject, items: self.list() }
            }
            _ => return None,
        })
    }

    fn requests(&mut self) -> Requests {
        let methods = (!self.has(Rule::kw_any)).then(|| self.separated(|this| this.word(Rule::method)));
        Requests { methods, patterns: self.list() }
    }

    fn binding(&mut self) -> Option<Binding> {
        self.take(Rule::equals)?;
        if !self.has(Rule::kw_env) {
            return self.string().map(Binding::Text);
        }
        Some(Binding::Env {
            variable: self.name()?,
            split: self.string_after(Rule::kw_split),
            default: self.string_after(Rule::kw_or),
        })
    }

    fn take_modifiers(&mut self) {
        loop {
            let value = match self.pairs.peek().map(Pair::as_rule) {
                Some(Rule::kw_required) => Modifier::Required,
                Some(Rule::kw_materialise) => Modifier::Materialise,
                Some(Rule::kw_existing) => Modifier::Existing,
                Some(Rule::kw_sealed) => Modifier::Sealed,
                Some(Rule::kw_only) => Modifier::Only,
                _ => return,
            };
            let span = self.pairs.next().map(|pair| self.span(&pair)).unwrap_or_default();
            self.modifiers.push(Spanned { value, span });
        }
    }

    fn span(&self, pair: &Pair<'a, Rule>) -> Span {
        (self.offset + pair.as_span().start()..self.offset + pair.as_span().end()).into()
    }

    fn take(&mut self, rule: Rule) -> Option<Pair<'a, Rule>> {
        self.pairs.next_if(|pair| pair.as_rule() == rule)
    }

    fn has(&mut self, rule: Rule) -> bool {
        self.take(rule).is_some()
    }

    fn name(&mut self) -> Option<Name> {
        self.word(Rule::name)
    }

    fn word(&mut self, rule: Rule) -> Option<Name> {
        let pair = self.take(rule)?;
        Some(Spanned { value: pair.as_str().into(), span: self.span(&pair) })
    }

    fn number(&mut self) -> Option<Number> {
        let pair = self.take(Rule::number)?;
        // Too many digits is the only way to fail, and every user of a number has an upper bound.
        Some(Spanned { value: pair.as_str().parse().unwrap_or(u64::MAX), span: self.span(&pair) })
    }

    fn string(&mut self) -> Option<Str> {
        let pair = self.take(Rule::string)?;
        let span = self.span(&pair);
        Some(unquote(pair.as_str(), span.start).unwrap_or_else(|error| {
            self.errors.push(error);
            Spanned { value: Vec::new(), span }
        }))
    }

    fn string_after(&mut self, rule: Rule) -> Option<Str> {
        self.take(rule)?;
        self.string()
    }

    fn separated<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Vec<T> {
        let mut items = Vec::from_iter(item(self));
        while self.has(Rule::comma) {
            items.extend(item(self));
        }
        items
    }

    fn list(&mut self) -> Vec<Str> {
        self.separated(Self::string)
    }

    /// The list that follows a statement's second keyword.
    fn second_list(&mut self) -> Vec<Str> {
        self.pairs.next();
        self.list()
    }

    fn except(&mut self) -> Vec<Str> {
        if self.has(Rule::kw_except) { self.list() } else { Vec::new() }
    }
}

fn mode(keyword: Rule) -> Mode {
    if keyword == Rule::kw_write { Mode::Write } else { Mode::Read }
}
