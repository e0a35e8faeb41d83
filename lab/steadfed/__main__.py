from steadfed._cli import main

main()
