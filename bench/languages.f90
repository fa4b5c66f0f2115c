! Times ping-pong and allreduce on two ranks, just as languages.c does.
! Prints "operation bytes microseconds". See the script `languages`.
program languages
  use mpi_f08
  implicit none
  integer, parameter :: batches = 15, counts(4) = [1, 128, 8 * 1024, 128 * 1024]
  integer :: rank, ranks, index
  double precision :: one_way, total

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  if (ranks /= 2) error stop 'it needs two ranks'
  do index = 1, size(counts)
    one_way = measure(.true., counts(index), 2 - rank) / 2
    total = measure(.false., counts(index), 3)
    if (rank == 0) print '(a, i0, f12.4)', 'pingpong ', 8 * counts(index), one_way
    if (rank == 0) print '(a, i0, f12.4)', 'allreduce ', 8 * counts(index), total
  end do
  call MPI_Finalize()

contains

  ! The median time of a round, after which `into` must hold `expected`.
  double precision function measure(is_pingpong, length, expected)
    logical, intent(in) :: is_pingpong
    integer, intent(in) :: length, expected
    double precision, allocatable :: data(:), into(:)
    double precision :: times(batches), begin
    integer :: rounds, batch, round

    rounds = 1000000 / (100 + length)
    allocate (data(length), source=rank + 1d0)
    allocate (into(length), source=-1d0)
    do batch = 1, batches
      call MPI_Barrier(MPI_COMM_WORLD)
      begin = MPI_Wtime()
      do round = 1, rounds
        if (is_pingpong) then
          if (rank == 0) call MPI_Send(data, length, MPI_DOUBLE_PRECISION, 1, 0, MPI_COMM_WORLD)
          call MPI_Recv(into, length, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
          if (rank == 1) call MPI_Send(data, length, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD)
        else
          call MPI_Allreduce(data, into, length, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
        end if
      end do
      times(batch) = (MPI_Wtime() - begin) / rounds
    end do
    if (any(nint(into) /= expected)) error stop 'wrong data'
    call MPI_Allreduce(MPI_IN_PLACE, times, batches, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD)
    measure = 1d6 * minval(times, mask=[(2 * count(times <= times(batch)) > batches, batch = 1, batches)])
  end function
end program
