//! `gpushim completions`: a script that teaches a shell the subcommands and flags.

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

pub fn command() -> Command {
    let shell = Arg::new("SHELL").help("The shell").required(true).ignore_case(true);
    Command::new("completions")
        .about("Print a completion script for a shell")
        .arg(shell.value_parser(value_parser!(Shell)))
}

/// `public` must have no hidden subcommand, as the script would offer it.
pub fn script(arguments: &ArgMatches, mut public: Command) -> Vec<u8> {
    let shell = *arguments.get_one::<Shell>("SHELL").expect("clap requires it");
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public, "gpushim", &mut script);
    script
}
