# Turns a program's --help into sections of a manual page, or with `command` set, one command's
# --help into a subsection.

function roff(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/'/, "\\(aq", text)
    return "\\&" text
}

function heading(title) {
    print command ? ".PP\n" title ":" : ".SH " toupper(title)
}

function end_block() {
    if (block == "Examples")
        print ".EE\n.RE"
    block = ""
}

/^Usage: / {
    print command ? ".SS " command : ".SH SYNOPSIS"
    print "\\fB" roff(substr($0, 8)) "\\fR"
    if (!command)
        print ".SH DESCRIPTION"
    next
}

/^$/ {
    end_block()
    next
}

/^(Commands|Examples|Flags.*):$/ {
    end_block()
    block = substr($0, 1, length($0) - 1)
    if (block != "Flags of every command")
        heading(block)
    if (block == "Examples")
        print ".RS 4\n.EX"
    next
}

block == "Flags of every command" { next }

block == "Examples" {
    print roff(substr($0, 3))
    next
}

# A row is a flag or a command, then after a single space any argument, and then its meaning.
/^  [-a-z]/ && (block ~ /^(Commands|Flags)/ || /^  --/) {
    if (block !~ /^(Commands|Flags)/)
        heading(block = "Flags")
    match($0, /^  (--[^ ]+ )?[^ ]+ */)
    argument = index($0, $1 " " $2) == 3 && /^  --/ ? " \\fI" roff($2) "\\fR" : ""
    print ".TP\n\\fB" roff($1) "\\fR" argument "\n" roff(substr($0, RLENGTH + 1))
    next
}

{
    if (!block && (command || paragraphs++))
        print ".PP"
    if (!block)
        block = "text"
    print roff($0)
}

END { end_block() }
