" Highlighting for sbxc's profiles.
if exists('b:current_syntax')
  finish
endif

syntax case match

syntax keyword sbxInclude sbx use
syntax keyword sbxConditional when
syntax keyword sbxStatement read write scratch git device socket expose connect request listen allow
syntax keyword sbxStatement deny protect override limit expect ask journal
syntax keyword sbxStatement env nextgroup=sbxEnvName skipwhite
syntax keyword sbxStatement let param secret nextgroup=sbxName skipwhite
syntax keyword sbxClause except glob with or because split keep drop can cannot from file after for
syntax keyword sbxClause set default nextgroup=sbxName skipwhite
syntax keyword sbxModifier required materialise materialize existing sealed only
syntax keyword sbxConstant linux macos settings worktrees warn refuse any
syntax keyword sbxConstant nesting debugging keychain loopback mach register shm time files processes memory cpu

" A name may be spelled like a keyword. After `env`, these four are taken for the keywords.
syntax match sbxName /\h\w*/ contained
syntax match sbxEnvName /\<\%(\%(keep\|drop\|set\|default\)\>\)\@!\h\w*/ contained
syntax match sbxNumber /\<\d\+\>/
syntax match sbxComment /#.*/ contains=@Spell

syntax region sbxString start=/"/ end=/"\|$/ contains=sbxBadEscape,sbxEscape,sbxVariable
syntax match sbxBadEscape /\\.\=/ contained
syntax match sbxEscape /\\\%([\\"$nt]\|x\x\x\|u{\x\+}\)/ contained
syntax match sbxVariable /\${\h\w*}/ contained

highlight default link sbxInclude Include
highlight default link sbxConditional Conditional
highlight default link sbxStatement Statement
highlight default link sbxClause Keyword
highlight default link sbxModifier StorageClass
highlight default link sbxConstant Constant
highlight default link sbxName Identifier
highlight default link sbxEnvName Identifier
highlight default link sbxNumber Number
highlight default link sbxComment Comment
highlight default link sbxString String
highlight default link sbxBadEscape Error
highlight default link sbxEscape SpecialChar
highlight default link sbxVariable Identifier

let b:current_syntax = 'sbx'
