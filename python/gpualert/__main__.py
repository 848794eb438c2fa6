from gpualert.door import main

main()
