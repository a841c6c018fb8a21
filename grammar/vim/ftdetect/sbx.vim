autocmd BufNewFile,BufRead *.sbx setfiletype sbx
