//! `device` and `socket`: grants of one node each.

use sbxc_grammar::ast::{Modifier, Statement, Str};

use crate::diagnostic::{Code, Diagnostic};
use crate::host::FileKind;
use crate::ir::{Expectation, Grant, GrantKind, GrantOrigin, Route, Subject};
use crate::limits;
use crate::locate::End;
use crate::path::AbsPath;
use crate::resolve::Resolver;
use crate::resolve::paths::Named;
use crate::source::Place;

impl Resolver<'_> {
    pub(in crate::resolve) fn nodes(&mut self, kind: GrantKind, paths: &[Str], statement: &Statement, place: &Place) {
        let wanted = if matches!(kind, GrantKind::Socket) { FileKind::Socket } else { FileKind::Device };
        let origin = match &statement.overriding {
            Some(reason) => GrantOrigin::Override { because: self.display_text(reason, place) },
            None => GrantOrigin::Written,
        };
        for Named { found, place, written, trust, .. } in self.primary_paths(paths, place) {
            let path = found.route.path.clone();
            if statement.has(Modifier::Required) && found.end != End::System {
                self.required.push((path.clone(), place.clone()));
            }
            let nodes = match found.end {
                // The directory stays in the policy, since it will hold other sockets on another day.
                End::Present(FileKind::Directory) if wanted == FileKind::Socket => {
                    self.nodes_in(&path, wanted).map(|nodes| [vec![path.clone()], nodes].concat())
                }
                End::Present(FileKind::Directory) => self.nodes_in(&path, wanted).and_then(|nodes| {
                    if nodes.is_empty() { Err("it is a directory with none in it".into()) } else { Ok(nodes) }
                }),
                End::Present(other) if other != wanted => Err(format!("it is {other}")),
                End::System if wanted == FileKind::Socket => Err("the sandbox has its own".into()),
                End::Present(_) | End::Absent | End::System | End::Blocked { .. } => Ok(vec![path.clone()]),
            };
            let (keyword, shown) = (kind.keyword(), self.policy.show(&path));
            match nodes {
                Ok(nodes) => self.policy.grants.extend(nodes.into_iter().map(|path| {
                    let route = Route { path, ..found.route.clone() };
                    Grant { origin: origin.clone(), ..Grant::new(kind.clone(), route, trust, place.clone()) }
                })),
                // People set `SSH_AUTH_SOCK=/dev/null` to have no agent.
                Err(cause) if wanted == FileKind::Socket && !statement.has(Modifier::Required) && !written => {
                    self.note(&place, format!("`{shown}` is skipped: {cause}"));
                }
                Err(cause) => self.report.push(
                    Diagnostic::new(Code::WrongKind, format!("`{shown}` is not a {keyword}: {cause}"))
                        .at(&place, "here")
                        .help(format!(
                            "`{keyword}` takes a {keyword} node, or a directory of them; files take `read` or `write`"
                        )),
                ),
            }
        }
    }

    /// Only the nodes themselves: binding the directory would show its files too.
    fn nodes_in(&mut self, directory: &AbsPath, wanted: FileKind) -> Result<Vec<AbsPath>, String> {
        let entries = self.host.list(directory, limits::SHADOW_ENTRIES).map_err(|error| error.to_string())?;
        let mut nodes: Vec<_> = entries.iter().map(|entry| directory.join(&*entry.name)).collect();
        nodes.retain(|node| self.locator.look(node) == Ok(Some(wanted)));
        nodes.sort();
        Ok(nodes)
    }

    pub(in crate::resolve) fn expect_sockets(&mut self, can: bool, items: &[Str], place: &Place) {
        for Named { found, place, .. } in self.primary_paths(items, place) {
            self.policy.expectations.push(Expectation {
                can,
                subject: Subject::Socket { path: found.route.path },
                place,
            });
        }
    }
}
