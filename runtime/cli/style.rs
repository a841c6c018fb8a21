//! Colours for a terminal.

#[derive(Clone, Copy)]
pub(super) enum Style {
    Plain,
    Bold,
    Dim,
    Good,
    Notice,
    Bad,
}

pub(super) fn paint(colour: bool, style: Style, text: &str) -> String {
    let code = match style {
        _ if !colour || text.is_empty() => return text.into(),
        Style::Plain => return text.into(),
        Style::Bold => "1",
        Style::Dim => "2",
        Style::Good => "32",
        Style::Notice => "1;33",
        Style::Bad => "1;31",
    };
    format!("\x1b[{code}m{text}\x1b[0m")
}
