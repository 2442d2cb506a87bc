# shellcheck shell=bash

# usage: code_block PAGE WORDS
# Prints the blocks of a Markdown page whose opening fence is followed by WORDS.
code_block() {
  awk -v fence="\`\`\`$2" '/^```/ { inside = $0 == fence; next } inside' "$1"
}
