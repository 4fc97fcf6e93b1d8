//! The scripts for shells.

use crate::support::{Run, chaski};

#[test]
fn each_shell_gets_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = chaski(&["completions", shell]).prints("");
        assert!(script.contains("finetune") && script.contains("allow-keyless"), "{shell}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_a_command_and_a_flag() {
    let script = chaski(&["completions", "bash"]).prints("");
    let asking = r#"
        COMP_WORDS=(chaski ser) COMP_CWORD=1; _chaski chaski ser chaski; echo "${COMPREPLY[@]}"
        COMP_WORDS=(chaski serve --por) COMP_CWORD=2; _chaski chaski --por serve; echo "${COMPREPLY[@]}"
    "#;
    assert_eq!(std::process::Command::new("bash").prints(script + asking), "serve\n--port\n");
}
