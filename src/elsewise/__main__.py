from elsewise.cli import main

main()
