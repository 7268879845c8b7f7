//! A plan, as text.

use super::workloads::warnings;
use super::{Page, SHORT_LIST, Tone};
use crate::cli::plan::Account;
use crate::model::printable;

pub(in crate::cli) fn plan(page: &mut Page, account: &Account) {
    page.heading(account.tone, &account.verdict);
    account.remarks.iter().for_each(|remark| page.line(remark));
    for table in account.tables.iter().filter(|table| !table.rows.is_empty()) {
        page.heading(Tone::Heading, format!("{}:", table.heading));
        let header: Vec<_> = table.header.iter().map(|name| name.to_uppercase()).collect();
        page.table(
            &header.iter().map(String::as_str).collect::<Vec<_>>(),
            table.rows.iter().cloned(),
            SHORT_LIST,
        );
    }
    if !account.commands.is_empty() {
        page.heading(Tone::Heading, "Commands, none of which has been run:");
        // They are for pasting, so none is wrapped, cut short or left out.
        page.text.extend(account.commands.iter().map(|command| format!("  {}\n", printable(command))));
    }
    warnings(page, &account.warnings);
}
